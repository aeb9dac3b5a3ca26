"""What to tell a maintainer about one broken name."""

from dataclasses import dataclass

from ..history.api import History, load_history
from ..history.locate import forms_of
from . import successors
from .entries import Change, change_of


@dataclass(frozen=True)
class Advice:
    change: str  # The entry of changes.toml, if there is one.
    title: str
    fix: str
    legacy: str = ""


def advice_from(change: Change) -> Advice:
    timeline = load_history().timeline
    only = "" if change.fixes == timeline.all else f" That works on {timeline.describe(change.fixes)}."
    return Advice(change.name, change.title, change.fix + only, change.legacy)


def advice_for(symbol: str, history: History, failing: int) -> Advice:
    """`symbol` is a dotted name, with a parameter in brackets if that is what changed."""
    if change := change_of(symbol):
        return advice_from(change)
    name, _, parameter = symbol.removesuffix(")").partition("(")
    loss = successors.Loss(history, name, forms_of(name, history), failing)
    if parameter:
        fix = successors.signature_now(loss) or _NO_REPLACEMENT
        return Advice("", f"The signature of `{name}` differs in `{parameter}`", fix)
    if fix := successors.must_upgrade(loss):
        return Advice("", f"`{name}` is not there yet", fix)
    if fix := successors.renamed(loss):
        return Advice("", f"`{loss.name}` is gone", fix)
    if fix := successors.moved(loss) or successors.in_the_mixin(loss) or successors.in_a_part(loss):
        return Advice("", f"`{loss.name}` has moved", fix)
    return Advice(
        "", f"`{name}` is missing", (successors.to_copy(loss) or _NO_REPLACEMENT) + successors.near_miss(loss)
    )


def deprecation_text(symbol: str, removal: str, successor: str) -> str:
    shown = symbol.removeprefix("LlamaForCausalLM.")  # In the history it stands for every model.
    text = f"transformers says that it will remove `{shown}` in {removal} or later."
    if successor == "cache":  # Only the newest releases take that name.
        return f"{text} `kvcompat.cache_keyword(model)` gives the keyword of each release."
    return f"{text} Its successor is `{successor}`." if successor else text


_NO_REPLACEMENT = "No replacement is known. Guard the use, or keep to the releases on which it works."
