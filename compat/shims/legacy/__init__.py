"""Switches legacy mode on and off."""

import sys
import threading
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from ..port._refusals import LegacyError
from ..port._releases import minor_of
from . import _repairs
from ._caches import constructors, lists, methods, quantized, subclasses
from ._calls import forwards, generation, generation_helpers, hooks, models
from ._imports import names
from ._inspection import callers
from ._state import mode
from ._state.mode import MODE, Use

__all__ = ["LegacyError", "Use", "adapt", "disable", "enable", "uses"]

_Model = TypeVar("_Model")
_lock = threading.RLock()


def enable(written_for: str | None = None, packages: Iterable[str] | None = None) -> None:
    """Bring back old cache names with their old meanings. Call it before importing the code that needs them.

    `written_for` is a release such as "4.37". With `packages`, only those get old meanings. Further calls add to them.
    """
    release, old_packages = None if written_for is None else minor_of(written_for), _names_of(packages)
    with _lock:
        if release or old_packages is not None or not MODE.is_on:
            callers.take_for_old(old_packages, release)
        if MODE.is_on:
            return
        MODE.is_on = True
        MODE.counts.clear()
        try:
            for part in (
                lists,
                methods,
                constructors,
                quantized,
                names,
                subclasses,
                models,
                generation_helpers,
                generation,
                _repairs,
            ):
                part.install()
        except BaseException:
            MODE.switch_off()
            raise


def _names_of(packages: Iterable[str] | None) -> list[str] | None:
    if packages is None:
        return None
    given = [packages] if isinstance(packages, str) else list(packages)
    for name in given or [""]:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f'packages takes names as they are imported, such as ["snapkv"], not {name!r}')
    return given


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
        generation_helpers.adapt_helpers(part)
        models.adapt_module(part)
    return model


def uses() -> list[Use]:
    """List the old names used since the last `enable`, in the order of their first use."""
    return [Use(*place, count) for place, count in list(MODE.counts.items())]


# Stored pickles, such as that of a model with a replaced forward, name these modules.
for _module in (callers, forwards, generation_helpers, hooks, mode, models, quantized, subclasses):
    sys.modules[f"{__name__}._{_module.__name__.rpartition('.')[2]}"] = _module
