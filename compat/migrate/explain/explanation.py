"""Names the change of transformers behind an exception."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..advice import Advice, advice_for, advice_from
from ..changes import Change, load_changes
from ..history import ROOT, History, load_history, union
from ..signatures import parse_signature
from .faults import known_fault
from .tracebacks import Failure, Frame, clean_lines, parse_failures

_NOT_THE_USERS = re.compile(
    r"-packages[/\\](transformers|torch|_pytest|pluggy|pytest|accelerate|IPython)[/\\]|[/\\]kvcompat[/\\](shims|matrix)"
    r"|[/\\](lib|Lib)[/\\](python[\d.]+[/\\])?(?!.*-packages)(?(3)|\w+\.py)|^<frozen|[/\\]bin[/\\]pytest$"
)
# `None.key_cache` means that the cache did not arrive, and not that the attribute is gone.
_PLAIN_OBJECT = re.compile(r"'(NoneType|tuple|list|dict|int|str|Tensor)' object")
_WHOLE = re.compile(r"(^|attribute |argument:? )'\w+'$|\?$")
# Other libraries use the same names.
_SOMEONE_ELSES = re.compile(
    rf"(import name '\w+' from|AttributeError: module) '(?!{ROOT}\b)|^NameError"
    r"|'(LRU|LFU|TTL|FIFO|Disk|File|Redis|LocMem)\w*Cache' object"
    r"|'(?!\w*Cache)\w*(Attention|Trainer|State|Config)' object has no attribute '((key|value)_cache|_?seen_tokens)'"
)


@dataclass(frozen=True)
class Explanation:
    failure: Failure
    advice: Advice
    works: int


def users_frame(failure: Failure) -> Frame | None:
    return next((frame for frame in reversed(failure.frames) if not _NOT_THE_USERS.search(frame.path)), None)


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
    if fault := known_fault(failure):
        return Explanation(failure, *fault)
    if _SOMEONE_ELSES.search(str(failure)):
        return None
    rest = "" if _WHOLE.search(failure.message) else failure.continued  # After a whole message comes prose.
    for message in (str(failure), f"{failure} {rest.strip()}", f"{failure}{rest}"):
        symbol, exists = _missing_name(message, history)
        is_known = exists not in (0, history.timeline.all)
        if change := _matching_change(message, failure):
            # The same change reaches each model in another release.
            is_a_models = is_known and (symbol.startswith(f"{ROOT}.") or "Cache" not in symbol)
            return Explanation(failure, advice_from(change), exists if is_a_models else change.works)
        if is_known:
            newest = 1 << (history.timeline.all & ~exists).bit_length() - 1
            return Explanation(failure, advice_for(symbol, history, newest), exists)
    return None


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


def _missing_name(message: str, history: History) -> tuple[str, int]:
    """Return the name of transformers that the message misses, and the releases that have it."""
    module = rf"'?{ROOT}\.?(?P<module>[\w.]*)'?"
    found = re.search(rf"import name '(?P<name>\w+)' from {module}", message)
    if found := found or re.search(rf"module {module} has no attribute '?(?P<name>\w+)", message):
        return ".".join(filter(None, (ROOT, found["module"], found["name"]))), history.exists(
            *found.group("module", "name")
        )
    if found := re.search(rf"No module named {module}", message):
        parts = found["module"].split(".")
        return f"{ROOT}.{found['module']}", history.exists(found["module"]) or history.exists(*parts[:2])
    if found := re.search(r"'(\w+)'(?: object)? has no attribute '(\w+)'", message):
        return f"{found[1]}.{found[2]}", union(
            form for home in _modules_with(found[1], history) for form in history.member(home, found[1], found[2])
        )
    if found := re.search(r"(\w+(?:\.\w+)?)\(\) got an unexpected keyword argument '(\w+)'", message):
        forms = (form for home in _modules_with(found[1], history) for form in history.forms(home, found[1]))
        takers = (form for form in forms if form.kind == "def" and found[2] in parse_signature(form.detail).names)
        return f"{found[1]}({found[2]})", union(takers)
    return "", 0


def _modules_with(name: str, history: History) -> Iterator[str]:
    defining = (m for m in history.modules if any(form.kind in ("class", "def") for form in history.forms(m, name)))
    # Each model has its own copy of a function, and the message does not say whose it was.
    yield from sorted(defining, key=lambda module: ".llama." not in module)[:1]
