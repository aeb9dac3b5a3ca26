"""A method or attribute that a class has lost, and that no repair brings back, says so."""

from typing import Any

import torch
from transformers import GenerationMixin, cache_utils
from transformers.modeling_utils import ModuleUtilsMixin

from ..._release import MINOR
from ...port._refusals import LegacyError, refusal
from .._imports.lost_members import LOST
from .._imports.placeholders import advice_for
from .._inspection.instructions import has_fallback, spells_out
from .._inspection.restoring import IfNeeded
from .._state.mode import MODE, GoneAttributeError, on_each_subclass


class _Refusing(IfNeeded):
    def serve(self, instance: Any, cls: Any, frame: Any) -> Any:
        # torch.nn.Module would replace an AttributeError by one of its own.
        must_be_plain = isinstance(instance, torch.nn.Module) and spells_out(frame, self.name)
        kind = LegacyError if must_be_plain and not has_fallback(frame) else GoneAttributeError
        raise refusal(f"{cls.__name__} has no {self.name} any more", advice_for(self.name), kind)


def _visit(cls: Any) -> None:
    for gone_in, names in LOST.get(f"{cls.__module__}.{cls.__name__}".removeprefix("transformers."), {}).items():
        for name in names.split() if gone_in <= MINOR else ():
            if not any(name in vars(base) for base in cls.__mro__):
                MODE.patch(cls, name, _Refusing(name))


def install() -> None:
    """This comes after every other repair."""
    for cls in (
        GenerationMixin,
        ModuleUtilsMixin,
        *(found for found in vars(cache_utils).values() if isinstance(found, type)),
    ):
        _visit(cls)
    on_each_subclass(torch.nn.Module, _visit)
