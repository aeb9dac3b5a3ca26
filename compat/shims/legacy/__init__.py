"""Switches legacy mode on and off."""

import threading
from typing import Any, TypeVar

import torch

from . import (
    _constructors,
    _generation,
    _generation_helpers,
    _lists,
    _methods,
    _models,
    _names,
    _quantized,
    _repairs,
    _subclasses,
)
from ._mode import MODE, LegacyError, Use

__all__ = ["LegacyError", "Use", "adapt", "disable", "enable", "uses"]

_Model = TypeVar("_Model")
_lock = threading.RLock()


def enable() -> None:
    """Bring back old cache names with their old meanings. Call it before importing the code that needs them."""
    with _lock:
        if MODE.is_on:
            return
        MODE.is_on = True
        MODE.counts.clear()
        try:
            for part in (
                _lists,
                _methods,
                _constructors,
                _quantized,
                _names,
                _subclasses,
                _models,
                _generation_helpers,
                _generation,
                _repairs,
            ):
                part.install()
        except BaseException:
            MODE.switch_off()
            raise


def disable() -> None:
    """Undo `enable` and every `adapt`."""
    with _lock:
        MODE.switch_off()


def adapt(model: _Model) -> _Model:
    """Enable legacy mode, and fit the model's replaced forwards, generation helpers and hooks to this release."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a transformers model, not {type(model).__name__}")
    enable()
    parts: Any = model.modules()
    for part in parts:
        _generation_helpers.adapt_helpers(part)
        _models.adapt_module(part)
    return model


def uses() -> list[Use]:
    """List the old names used since the last `enable`, in the order of their first use."""
    return [Use(*place, count) for place, count in list(MODE.counts.items())]
