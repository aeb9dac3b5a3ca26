"""Until 4.47 attention had a rotary module and copies of the head counts, which a copied forward reads."""

from typing import Any

import torch

from ...port._attributes import SETTINGS
from ...port._refusals import refusal
from ...port._rotary import rotary_class, rotary_module
from .._calls.models import takes_cache
from .._imports.placeholders import USE_HOOKS
from .._inspection.restoring import restore_if_needed
from .._state import passes
from .._state.mode import on_each_subclass


def _rotary(attention: Any) -> Any:
    """Give the running model's module, or else a new one like it."""
    if (kind := rotary_class(attention)) is None:
        raise refusal(f"{type(attention).__name__} has no rotary_emb, and its model has no single one", USE_HOOKS)
    return rotary_module(attention, kind, getattr(passes.current.get(), "model", None))


def _visit(cls: Any) -> None:
    is_stock_attention = cls.__module__.startswith("transformers.models.") and cls.__name__.endswith("Attention")
    if is_stock_attention and takes_cache(cls):
        restore_if_needed(cls, "attention-attributes", **SETTINGS, rotary_emb=property(_rotary))


def install() -> None:
    on_each_subclass(torch.nn.Module, _visit)
