"""Says what the history knows of where a name went. Each function gives a fix, or nothing."""

import difflib
from dataclasses import dataclass

from ..history.api import ROOT, Form, History, union
from ..history.locate import definition_of, forms_of
from ..history.timeline import after_first
from .entries import load_renames

_LIKENESS = 0.8


@dataclass(frozen=True)
class Loss:
    history: History
    symbol: str
    forms: tuple[Form, ...]
    failing: int

    @property
    def name(self) -> str:
        return self.symbol.rpartition(".")[2]

    @property
    def owner(self) -> Form | None:
        """The class whose member it was."""
        is_member = "." in self.symbol and not self.symbol.startswith(f"{ROOT}.")
        return definition_of(self.symbol.partition(".")[0], self.history) if is_member else None

    def is_met_by(self, mask: int) -> bool:
        return bool(mask) and not self.failing & ~mask

    def only_on(self, mask: int) -> str:
        """Warn if a fix does not suit every release on which the old code works."""
        return f" That works on {self.history.timeline.describe(mask)}." if union(self.forms) & ~mask else ""


def _dotted(module: str) -> str:
    return f"{ROOT}.{module}".rstrip(".")


def _oldest(loss: Loss) -> int:
    return union(loss.forms) & -union(loss.forms)


def must_upgrade(loss: Loss) -> str:
    present = union(loss.forms)
    if not present or loss.failing & after_first(present):
        return ""
    return f"Upgrade transformers: it is new in {loss.history.timeline.members(present)[0]}."


def moved(loss: Loss) -> str:
    if not loss.symbol.startswith(f"{ROOT}."):
        return ""
    history, homes = loss.history, [form.module for form in (*loss.forms, *loss.history.homes(loss.name)) if form.name]
    by_name = definition_of(loss.name, history) if loss.name[0].isupper() else None  # As MambaCache went to Mamba.
    for module in dict.fromkeys([*homes, "", "integrations", *([by_name.module] if by_name else [])]):
        mask = history.exists(module, loss.name) or history.exists(f"{module}.{loss.name}")
        if loss.is_met_by(mask):
            return f"Import it from `{_dotted(module)}`.{loss.only_on(mask)}"
    return ""


def renamed(loss: Loss) -> str:
    successor = load_renames().get(loss.name.lower(), "")
    if loss.name.endswith("FeatureExtractor"):
        successor = f"{ROOT}.{loss.name.replace('FeatureExtractor', 'ImageProcessor')}"
    if not successor.startswith(f"{ROOT}."):
        return successor and f"Use `{successor}`."
    mask = union(forms_of(successor, loss.history))
    return f"Use `{successor}`.{loss.only_on(mask)}" if loss.is_met_by(mask) else ""


def in_the_mixin(loss: Loss) -> str:
    mask = union(loss.history.member("generation.utils", "GenerationMixin", loss.name))
    if loss.owner is None or "Cache" in loss.symbol or not loss.is_met_by(mask):
        return ""
    return (
        "Only a class that derives from `GenerationMixin` has it. Add that base to a class of your own, or use the "
        "model that has the head: from 4.52 the `language_model` of a vision-language model has none."
    )


def in_a_part(loss: Loss) -> str:
    """A model that became a wrapper keeps its old parts one level down."""
    if (owner := loss.owner) is None:
        return ""
    history, prefix = loss.history, f"{owner.name}."
    for key in (key for key in history.names(owner.module) if key.startswith(prefix)):
        for held in history.forms(owner.module, key):
            inner = history.member(held.module, held.detail, loss.name) if held.kind == "attribute" else ()
            mask = held.mask & union(inner)
            if loss.is_met_by(mask) and not mask & _oldest(loss):  # A part that always had one has something else.
                return f"It is now `{key.removeprefix(prefix)}.{loss.name}`.{loss.only_on(mask)}"
    return ""


def near_miss(loss: Loss) -> str:
    """Look beside it for a name that came later than it did."""
    last = max(loss.forms, default=None)
    if last is None or not last.name:
        return ""
    history, prefix = loss.history, last.name.removesuffix(loss.name)
    beside = [key.removeprefix(prefix) for key in history.names(last.module) if key.startswith(prefix)]
    for name in difflib.get_close_matches(loss.name, [name for name in beside if name.isidentifier()], 5, _LIKENESS):
        mask = history.exists(last.module, prefix + name)
        if loss.is_met_by(mask) and not mask & _oldest(loss):
            return f" A near miss, by its name alone: `{name}` may be its successor."
    return ""


def to_copy(loss: Loss) -> str:
    last = max(loss.forms, default=None)
    if last is None or last.module in ("", "models") or last.kind in ("module", "attribute"):
        return ""
    release = loss.history.timeline.members(last.mask)[-1]
    return f"Copy it, with what it uses, from `{_dotted(last.module)}` of {release}, the last release to have it there."


def signature_now(loss: Loss) -> str:
    functions = [form for form in loss.forms if form.kind in ("def", "abstract") and form.mask & loss.failing]
    if not functions:
        return ""
    form = max(functions, key=lambda form: form.mask & loss.failing)
    written = form.detail.replace("=", "=...")
    return f"On {loss.history.timeline.describe(form.mask)} its parameters are `({written})`."
