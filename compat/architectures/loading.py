"""Checks that `from_pretrained` gives back the model that was saved.

The checks run on a model that was built in memory, so they say nothing of a user's model unless this holds.
"""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from .building import from_pretrained, ready_for_checks
from .generating import scores_along
from .loops import SHORT
from .outcomes import BrokenModelError, InconclusiveError
from .subject import TOLERANCE, Subject, describe_error
from .weights import as_saved

_Pass = Callable[[Subject], Tensor]
# A buffer that loading leaves unset may be read only with a cache, or only in a long sequence.
_PASSES: tuple[_Pass, ...] = (
    lambda subject: subject.right,
    lambda subject: scores_along(subject, subject.prompt.ids, subject.prompt.lead + SHORT, 2)[0],
    lambda subject: subject.uncached(subject.prompt, subject.prompt.long_ids),
)
_MISMATCH = re.compile("ignore_mismatched_sizes|size mismatch for")


def check_loading(subject: Subject) -> None:
    built = subject.rebuilt(subject.settings)
    for weight in built.model.parameters():  # Loading rounds those that a model declares in half precision.
        weight.copy_(weight.bfloat16())
    again = loaded(built)
    for run in _PASSES:
        # A pass that goes wrong without loading is for the checks to report.
        if (right := _logits(run, built)) is None:
            continue
        if (found := _logits(run, again)) is None or built.error(found, right) > TOLERANCE:
            raise BrokenModelError("wrong logits: from_pretrained does not restore the model that was saved")


def loaded(built: Subject, attention: str | None = None) -> Subject:
    """Save the weights of a model that has not run yet, since a pass may rescale them, and load them."""
    config = built.architecture.configured(built.settings)
    with tempfile.TemporaryDirectory() as folder:
        save_file(_checkpoint(built.model), Path(folder, "model.safetensors"), {"format": "pt"})
        config.to_json_file(Path(folder, "config.json"), use_diff=False)
        try:
            model = _load(type(built.model), folder, config, attention)
            model = ready_for_checks(model, str(built.model.device))
        except Exception as problem:
            if _MISMATCH.search(str(problem)):  # Shrinking can do this to weights that a checkpoint fuses.
                raise InconclusiveError("from_pretrained expects other shapes than it saves") from problem
            reason = describe_error(problem).replace(folder, "")
            raise BrokenModelError(f"from_pretrained raises {reason}") from problem
    model.generation_config = built.model.generation_config
    return replace(built, model=model)


def _checkpoint(model: Any) -> dict[str, Tensor]:
    """Leave out an output layer that is tied to the embeddings, as real checkpoints do."""
    state = model.state_dict(keep_vars=True)
    with suppress(AttributeError, NotImplementedError):
        head = model.get_output_embeddings()
        if model.config.tie_word_embeddings and head.weight is model.get_input_embeddings().weight:
            del state[next(f"{name}.weight" for name, part in model.named_modules() if part is head)]
    return {name: value.detach().cpu().contiguous().clone() for name, value in as_saved(model, state).items()}


def _load(model_class: Any, folder: str, config: Any, attention: str | None) -> Any:
    try:
        return from_pretrained(model_class, folder, config, attention)
    except OSError:  # A model's own loader may want more files, such as a tokenizer's.
        stock = {"from_pretrained": vars(PreTrainedModel)["from_pretrained"], "__module__": model_class.__module__}
        return from_pretrained(type(model_class.__name__, (model_class,), stock), folder, config, attention)


def _logits(run: _Pass, subject: Subject) -> Tensor | None:
    with suppress(Exception):
        subject.forget()
        if (logits := run(subject)).isfinite().all():
            return logits
    return None
