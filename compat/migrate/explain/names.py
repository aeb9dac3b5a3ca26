"""Looks up in the history the name or the parameter that a message misses."""

import re
from typing import NamedTuple

from ..history.api import ROOT, Form, History, union
from ..history.locate import definition_of, forms_of
from ..history.signatures import Call, Signature, parse_call, parse_signature
from ..history.timeline import any_of

# The base that a class of the user's is taken to have, by its name.
_BASES = {
    "Cache": ("DynamicCache",),
    "Trainer$": ("Trainer",),
    "Model|LM|For[A-Z]": ("GenerationMixin", "PreTrainedModel"),
}
_MODULE = rf"'?{ROOT}\.?(?P<module>[\w.]*)'?"
_CALLEE = r"\b(?:(?P<owner>\w+)\.)?(?P<function>\w+)\(\) "


class Missed(NamedTuple):
    symbol: str = ""
    works: int = 0


def missed_in(message: str, history: History) -> Missed:
    found = re.search(rf"import name '(?P<name>\w+)' from {_MODULE}", message)
    if found := found or re.search(rf"module {_MODULE} has no attribute '?(?P<name>\w+)", message):
        symbol = ".".join(filter(None, (ROOT, found["module"], found["name"])))
        return Missed(symbol, history.exists(found["module"], found["name"]) | history.exists(symbol.partition(".")[2]))
    if found := re.search(rf"No module named {_MODULE}", message):
        return Missed(f"{ROOT}.{found['module']}", history.exists(found["module"]))
    if found := re.search(r"has model type '([\w-]+)' but Transformers does not recognize", message):
        model = found[1].replace("-", "_").removesuffix("_text")
        return Missed(f"{ROOT}.models.{model}", history.exists("models", model))
    if found := re.search(r"'(\w+)'(?: object)? has no attribute '(\w+)'", message):
        return _member(found[1], found[2], history)
    if found := re.search(_CALLEE + r"(?P<problem>(got an unexpected|got multiple|missing \d|takes) .*)", message):
        return _parameter(found["owner"] or "", found["function"], found["problem"], history)
    return Missed()


def _bases(owner: str) -> tuple[str, ...]:
    return next((bases for pattern, bases in _BASES.items() if re.search(pattern, owner)), ())


def _member(owner: str, name: str, history: History) -> Missed:
    if definition_of(owner, history):
        # If every release with the class has the member, this is someone's own class of the same name.
        mask = union(forms := forms_of(f"{owner}.{name}", history))
        # A model's base sets some attributes only in a method that is seldom called, so their arrival shows nothing.
        is_new = mask > history.timeline.all >> 1
        if is_new and "Cache" not in owner and all(form.name.startswith("PreTrainedModel.") for form in forms):
            return Missed(f"{owner}.{name}", mask) if any(form.kind == "def" for form in forms) else Missed()
        return Missed(f"{owner}.{name}", mask) if union(forms_of(owner, history)) & ~mask else Missed()
    # A short public name may well be the user's own.
    looks_inherited = name.startswith("_") or name.count("_") > 1
    holders = _bases(owner)[::-1] or ("PreTrainedModel",) * (name.count("_") > 2)
    for holder in holders if looks_inherited else ():
        # An attribute may be missing because the class lacks that base, or has not yet set it.
        if mask := union(form for form in forms_of(f"{holder}.{name}", history) if form.kind == "def"):
            return Missed(f"{holder}.{name}", mask)
    return Missed()


def _parameter(owner: str, function: str, problem: str, history: History) -> Missed:
    named = re.search(r"'(\w+)'", problem)
    counts = re.search(r"takes (?:from \d+ to )?(\d+) positional arguments? but (\d+)", problem)
    if not named and not counts:
        return Missed()
    symbol, is_method = f"{owner}.{function}".lstrip("."), bool(owner)
    forms = [form for form in forms_of(symbol, history) if form.kind in ("def", "abstract")]
    if not forms and not definition_of(owner, history):
        return _override(owner, function, problem, history)
    if named:
        accepting = [form for form in forms if _gets_by(parse_signature(form.detail), named[1], problem)]
        return Missed(f"{symbol}({named[1]})", union(accepting)) if len(accepting) < len(forms) else Missed()
    assert counts
    most, given = (int(count) - is_method for count in counts.groups())
    if not any(_width(form) == most for form in forms):  # It is some other function of that name.
        return Missed()
    return Missed(f"{symbol}(argument {most + 1})", union(form for form in forms if _width(form) >= given))


def _width(form: Form) -> int:
    return len(parse_signature(form.detail).positional)


def _gets_by(signature: Signature, name: str, problem: str) -> bool:
    if problem.startswith("missing"):
        return name not in signature.required
    return name in signature.names if "unexpected" in problem else name not in signature.positional


def _override(owner: str, method: str, problem: str, history: History) -> Missed:
    """The user's own method fails on the releases that call it with more than it takes."""
    for base in () if method in ("forward", "__init__") else _bases(owner):
        forms = forms_of(f"{base}.{method}()", history)
        calls = [(form.mask, parse_call(text)) for form in forms for text in form.detail.split(" | ")]
        refused = [(mask, name) for mask, call in calls if (name := _too_much(call, problem))]
        if refused:
            return Missed(f"{base}.{method}({refused[0][1]})", union(forms) & ~any_of(mask for mask, _ in refused))
    return Missed()


def _too_much(call: Call, problem: str) -> str:
    if keyword := re.search(r"unexpected keyword argument '(\w+)'", problem):
        return keyword[1] if keyword[1] in call.keywords else ""
    counts = re.search(r"\b(\d+) positional arguments? but (\d+)", problem)
    return f"argument {counts[1]}" if counts and call.positional + 1 >= int(counts[2]) else ""
