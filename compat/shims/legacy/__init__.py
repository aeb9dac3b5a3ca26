"""Switches legacy mode on and off."""

import threading
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from ..port._releases import minor_of
from . import (
    _callers,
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


def enable(written_for: str | None = None, packages: Iterable[str] | None = None) -> None:
    """Bring back old cache names with their old meanings. Call it before importing the code that needs them.

    `written_for` is a release such as "4.37". With `packages`, only those get old meanings. Further calls add to them.
    """
    release, names = None if written_for is None else minor_of(written_for), _names_of(packages)
    with _lock:
        if release or names is not None or not MODE.is_on:
            _callers.take_for_old(names, release)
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


def _names_of(packages: Iterable[str] | None) -> list[str] | None:
    if packages is None:
        return None
    names = [packages] if isinstance(packages, str) else list(packages)
    for name in names or [""]:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f'packages takes names as they are imported, such as ["snapkv"], not {name!r}')
    return names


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
