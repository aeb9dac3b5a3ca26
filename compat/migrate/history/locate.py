"""Finds in the history what a message or a finding names without its module."""

from functools import cache

from .api import ROOT, Form, History

_KINDS = ("class", "def", "opaque")


@cache
def _models_by_prefix(history: History) -> list[tuple[str, str]]:
    models = sorted((name for name in history.modules.get("models", ()) if name), key=len, reverse=True)
    return [(name.replace("_", ""), name) for name in models]


def definition_of(name: str, history: History) -> Form | None:
    """Each model has its own copy of some functions. With nothing else to go by, it is Llama's."""
    plain = name.lower().replace("_", "")
    models = [model for prefix, model in _models_by_prefix(history) if name[:1].isupper() and plain.startswith(prefix)]
    for module in (*(f"models.{model}.modeling_{model}" for model in (*models, "llama")), ""):
        if forms := [form for form in history.definitions(module, name) if form.kind in _KINDS]:
            return max(forms, key=lambda form: (form.name == name, form.mask.bit_count()))
    return next(history.homes(name), None)


def forms_of(symbol: str, history: History) -> tuple[Form, ...]:
    """`symbol` is a name under `transformers`, a bare name, or a class with a member."""
    holder, _, name = symbol.rpartition(".")
    if symbol.startswith(f"{ROOT}."):
        module = holder.removeprefix(ROOT).lstrip(".")
        return history.definitions(module, name) or tuple(history.forms(f"{module}.{name}".lstrip("."), ""))
    found = definition_of("DynamicCache" if holder == "Cache" and name != "__init__" else holder or name, history)
    if found is None:
        return ()
    return history.member(found.module, found.name, name) if holder else history.definitions(found.module, name)
