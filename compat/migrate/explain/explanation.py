"""Names the change of transformers behind an exception."""

import re
from dataclasses import dataclass, replace

from ..changes.advice import Advice, advice_for, advice_from
from ..changes.entries import Change, load_changes
from ..history.api import ROOT, History, load_history, union
from ..history.locate import forms_of
from .by_model import works_for
from .covered import is_covered
from .names import missed_in
from .tracebacks import Failure, Frame, clean_lines, parse_failures
from .upstream_bugs import known_bug
from .wording import completed, requoted

_NOT_THE_USERS = re.compile(
    r"-packages[/\\](transformers|torch|_pytest|pluggy|pytest|accelerate|kernels|IPython)[/\\]"
    r"|[/\\]kvcompat[/\\](shims|matrix|differential)|^<frozen|[/\\]bin[/\\]pytest$"
)
_STANDARD_LIBRARY = re.compile(r"[/\\](lib|Lib)[/\\](python[\d.]+[/\\]|\w+\.py)")
# `None.key_cache` means that the cache did not arrive, and not that the attribute is gone.
_PLAIN_OBJECT = re.compile(r"'(NoneType|tuple|list|dict|int|str|Tensor)' object")
_WHOLE = re.compile(r"(^|attribute |argument:? )'\w+'$|\?$")
_SHORTEST_TELLING = 20
# Other libraries use the same names.
_SOMEONE_ELSES = re.compile(
    rf"(import name '\w+' from|AttributeError: module) '(?!{ROOT}\b)|^NameError"
    r"|'(Lora|Peft|SFT|DPO|PPO|GRPO|Train|Data|Run|Server|Engine|Vllm)\w*Config' object"
    r"|'(LRU|LFU|TTL|FIFO|Disk|File|Redis|LocMem)\w*Cache' object"
    r"|'(?!\w*Cache)\w*(Attention|Trainer|State|Config)' object has no attribute '((key|value)_cache|_?seen_tokens)'"
)


@dataclass(frozen=True)
class Explanation:
    failure: Failure
    advice: Advice
    works: int
    model: str = ""  # Whose releases those are, if models differ.
    read_as: str = ""  # The whole message, if it was cut short.


def users_frame(failure: Failure) -> Frame | None:
    return next((frame for frame in reversed(failure.frames) if _is_the_users(frame.path)), None)


def _is_the_users(path: str) -> bool:
    return not (_NOT_THE_USERS.search(path) or _STANDARD_LIBRARY.search(path.rpartition("-packages")[2]))


def explain_text(text: str) -> tuple[list[Explanation], list[Failure]]:
    """Return one explanation for each change that the text shows, and the exceptions that it holds."""
    failures = parse_failures(text)
    # A message may be pasted without its class.
    candidates = failures or [Failure("", line.strip()) for line in clean_lines(text)[-50:]]
    found: dict[Advice, Explanation] = {}
    for explanation in filter(None, map(explain, dict.fromkeys(reversed(candidates)))):
        known = found.setdefault(explanation.advice, explanation)
        if not known.failure.frames:
            found[explanation.advice] = explanation
    return list(found.values()), failures


def explain(failure: Failure) -> Explanation | None:
    history = load_history()
    if bug := known_bug(failure):
        return Explanation(failure, *bug)
    if _SOMEONE_ELSES.search(requoted(str(failure))):
        return None
    rest = "" if _WHOLE.search(failure.message) else failure.continued  # After a whole message comes prose.
    written = str(failure), f"{failure} {rest.strip()}", f"{failure}{rest}"
    for message in dict.fromkeys((requoted(written[0]), *written, *map(requoted, written))):
        if found := _explain_message(message, failure, history):
            return found
    whole = completed(requoted(str(failure)), history)
    found = _explain_message(whole, failure, history) if whole else None
    return found and replace(found, read_as=whole)


def near_misses(failure: Failure) -> list[Change]:
    """List the changes that may be behind an error, where the text does not show enough to tell."""
    message, changes = requoted(str(failure)), load_changes()
    if re.search(r"(?<!Parallel)(?<!NoneType)' object has no attribute 'generate'", message):
        return [changes["generation-mixin"]]  # It is that, if the class derives from PreTrainedModel.
    if any(frame.code for frame in failure.frames):
        return []
    return [
        change
        for change in changes.values()
        if any(
            for_code and (found := for_message.search(message)) and len(found[0]) >= _SHORTEST_TELLING
            for for_message, for_code in change.errors
        )
    ]


def _explain_message(message: str, failure: Failure, history: History) -> Explanation | None:
    symbol, exists = missed_in(message, history)
    is_known = exists not in (0, history.timeline.all)
    if change := _matching_change(message, failure):
        # The same change reaches each model in another release.
        is_a_models = is_known and exists & change.works and (symbol.startswith(f"{ROOT}.") or "Cache" not in symbol)
        works, model = (exists, "") if is_a_models else _works(change, message, failure, history)
        found = Explanation(failure, _as_tested(advice_from(change), message, model), works, model)
        return None if works == history.timeline.all or _happened_elsewhere(change, failure) else found
    if not is_known:
        return None
    # A release that is too old fails in the same words, but a later one is more often meant.
    failing = history.timeline.all & ~exists
    if not symbol.startswith(f"{ROOT}."):  # Where the whole function or class is missing, the error is another.
        whole = symbol.partition("(" if symbol.endswith(")") else ".")[0]
        failing = failing & union(forms_of(whole, history)) or failing
    advice = advice_for(symbol, history, 1 << failing.bit_length() - 1)
    return Explanation(failure, _as_tested(advice, message), exists)


def _works(change: Change, message: str, failure: Failure, history: History) -> tuple[int, str]:
    if change.name == "model-type-taken" and (named := re.search(r"'([\w-]+)' is already", message)):
        return history.timeline.all & ~history.exists("models", named[1].replace("-", "_").removesuffix("_text")), ""
    return works_for(change.name, failure) or (change.works, "")


def _happened_elsewhere(change: Change, failure: Failure) -> bool:
    """torch has that error for any tensor on the meta device. A pasted traceback may lack the frames of loading."""
    if change.name != "built-on-meta" or users_frame(failure) is None:
        return False
    return not any(re.search(r"transformers|from_pretrained|linspace|arange", str(frame)) for frame in failure.frames)


def _as_tested(advice: Advice, message: str, model: str = "") -> Advice:
    """The tests run Llama."""
    is_untested = advice.legacy == "covers" and not (model in ("", "llama") and is_covered(advice.change, message))
    return replace(advice, legacy="untested") if is_untested else advice


def _matching_change(message: str, failure: Failure) -> Change | None:
    own = users_frame(failure)
    code = "\n".join(frame.code for frame in (*failure.frames[-2:], *filter(None, [own])))
    best, best_score = None, (False, 0)
    for change in load_changes().values():
        for for_message, for_code in change.errors:
            found = for_message.search(message)
            if not found or (for_code and not for_code.search(code)):
                continue
            if _PLAIN_OBJECT.search(message) and "no attribute" in found[0] and not _PLAIN_OBJECT.search(found[0]):
                continue
            if (score := (for_code is not None and len(found[0]) > 1, len(found[0]))) > best_score:
                best, best_score = change, score
    return best
