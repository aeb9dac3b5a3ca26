"""Puts a script together from a model's settings, its inputs and the steps of one check."""

import re
from collections.abc import Iterator
from typing import Any

import transformers

from ..subject import Subject
from ..tasks import subject_of
from .steps import BY_REASON, CHANGE, MODEL, STEPS

_WIDTH = 105


def script_for(task: dict[str, Any]) -> str | None:
    """Give None for a check that has no script, and for a model with code of its own."""
    check, release = task["check"], transformers.__version__
    by_reason = (steps for words, steps in BY_REASON.items() if words in task["reason"])
    steps = CHANGE if check == "change" else next(by_reason, STEPS.get(check))
    if steps is None:
        return None
    subject = subject_of(task, "cpu", is_compared=check == "change")
    if not type(subject.model).__module__.startswith("transformers."):
        return None
    if check in ("decode", "continuation") and (subject.prompt.source or "past_key_values" not in subject.parameters):
        return None  # Their loops are written in other ways.
    model = f"{type(subject.model).__name__}{' with ' if task['variant'] else ''}{task['variant']}"
    if check == "change":
        title = f"{model}: run this on transformers {release}, and then in the same folder on {task['after']}."
    else:
        title = f"{model} fails this on transformers {release}."
    return (
        f"# {title}\n"
        + MODEL.format(
            model=type(subject.model).__name__,
            config=subject.architecture.config_class.__name__,
            settings=_shown(subject.settings),
            ids=_shown(subject.prompt.long_ids.tolist()),
            short=subject.prompt.ids.shape[1],
            keyword=subject.tokens_keyword,
            inputs="".join(f"\n    {line}" for line in _other_inputs(subject)),
        )
        + steps
    )


def _shown(value: Any) -> str:
    """Break the lines only after a comma that is in no string."""
    text, lines = repr(value), [""]
    for piece in re.findall(r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,'"])+,?""", text):
        if len(lines[-1] + piece) > _WIDTH:
            lines.append("   ")
        lines[-1] += piece
    return "\n".join(lines)


def _other_inputs(subject: Subject) -> Iterator[str]:
    """Every row gets the same image or source."""
    prompt = subject.prompt.rows([0])
    for name, value in (prompt.source or prompt.image).items():
        if value.is_floating_point():
            made = f"torch.randn({tuple(value.shape)}, generator=torch.Generator().manual_seed(0))"
        else:
            made = f"torch.tensor({value.tolist()})"
        yield f"given[{name!r}] = torch.cat([{made}] * len(ids))"
    if prompt.source and "attention_mask" not in prompt.source:
        yield 'del given["attention_mask"]  # It would be taken for that of the source.'
    if prompt.image:
        yield "names = inspect.signature(Model.forward).parameters"
        yield 'for name in names.keys() & {"mm_token_type_ids", "token_type_ids"}:'
        yield f"    given[name] = (ids == {prompt.image_token}).long()"
