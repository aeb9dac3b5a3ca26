"""What to tell a maintainer about one broken name."""

from dataclasses import dataclass

from .changes import Change, change_of
from .history import ROOT, History


@dataclass(frozen=True)
class Advice:
    change: str  # The entry of changes.toml, if there is one.
    title: str
    fix: str
    legacy: str = ""


def advice_from(change: Change) -> Advice:
    return Advice(change.name, change.title, change.fix, change.legacy)


def advice_for(symbol: str, history: History, failing: int) -> Advice:
    """`symbol` is a dotted name, with a parameter in brackets if that is what changed."""
    if change := change_of(symbol):
        return advice_from(change)
    name, _, parameter = symbol.removesuffix(")").partition("(")
    short = name.rpartition(".")[2]
    if parameter:
        return Advice("", f"The signature of `{name}` differs in `{parameter}`", _NO_REPLACEMENT)
    if name.startswith(f"{ROOT}."):
        for module in dict.fromkeys(form.module for form in history.homes(short)):
            if not failing & ~history.exists(module, short):
                return Advice("", f"`{short}` has moved", f"Import it from `{ROOT}.{module}`.")
    return Advice("", f"`{name}` is missing", _NO_REPLACEMENT)


_NO_REPLACEMENT = "No replacement is known. Guard the use, or keep to the releases on which it works."
