"""Class attributes that have their old meaning for old code, and for all other code are as they were."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from .._state.mode import MISSING, MODE
from .age import Age, age
from .callers import LEGACY_PACKAGE, is_old
from .instructions import would_crash_without

# The minor from which each of these has meant something else. Code that is known to be newer keeps that meaning.
_CHANGED_IN = {
    "get_max_cache_shape": (4, 54),
    "__len__": (4, 56),
    "__iter__": (5, 0),
    "get_max_length": (5, 13),
    "crop": (5, 14),
}


def _old_caller(name: str, *, exists: bool) -> FrameType | None:
    if torch.compiler.is_compiling() or not MODE.is_on:
        return None
    frame = sys._getframe(2)
    # https://github.com/huggingface/transformers/pull/32168
    if frame.f_code is torch.nn.Module.__setattr__.__code__:  # From 4.44 to 4.49 a cache is a Module.
        frame = sys._getframe(3)
    origin = frame
    # An override that transformers called, and that calls super(), passes on the new meaning.
    while exists and name != "__init__" and origin.f_code.co_name == name and origin.f_back:
        origin = origin.f_back
        while origin.f_back and origin.f_globals.get("__name__", "").startswith(f"{LEGACY_PACKAGE}."):
            origin = origin.f_back
    if not (is_old(frame) and is_old(origin)):
        return None
    return None if exists and name in _CHANGED_IN and age(frame, _CHANGED_IN[name]) is Age.NEW else frame


def _note(name: str, frame: FrameType) -> None:
    if not name.startswith("__"):  # Those say themselves whether they did anything old.
        MODE.note(name, frame)


def _two_meanings(name: str, new: Callable[..., Any], old: Callable[..., Any]) -> Callable[..., Any]:
    """Make a plain function, which torch.compile can follow."""

    @functools.wraps(new)
    def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (frame := _old_caller(name, exists=True)) is None:
            return new(instance, *args, **kwargs)
        _note(name, frame)
        return old(instance, *args, **kwargs)

    return method


class _Restored:
    """Where the release lacks the name, only old code finds it, also with hasattr."""

    def __init__(self, owner: Any, name: str, old: Any) -> None:
        self._owner, self._name, self._old, self._own = owner, name, old, vars(owner).get(name, MISSING)
        self._exists = hasattr(owner, name)

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if (frame := _old_caller(self._name, exists=self._exists)) is not None:
            found = self._old.__get__(instance, cls)
            _note(self._name, frame)
            return found
        if self._own is not MISSING:
            return self._own.__get__(instance, cls) if hasattr(self._own, "__get__") else self._own
        inherited = getattr(super(self._owner, cls if instance is None else instance), self._name, MISSING)
        if inherited is MISSING:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {self._name!r}")
        return inherited


class _Assignable(_Restored):
    def __set__(self, instance: Any, value: Any) -> None:
        if self._name not in vars(instance) and (frame := _old_caller(self._name, exists=False)) is not None:
            _note(self._name, frame)
            self._old.__set__(instance, value)
        elif hasattr(self._own, "__set__"):
            self._own.__set__(instance, value)
        else:
            vars(instance)[self._name] = value

    def __delete__(self, instance: Any) -> None:
        if vars(instance).pop(self._name, MISSING) is MISSING:
            self._old.__delete__(instance)


def restore(owner: Any, **attributes: Any) -> None:
    for name, old in attributes.items():
        if inspect.isfunction(old) and inspect.isfunction(new := inspect.getattr_static(owner, name, None)):
            MODE.patch(owner, name, _two_meanings(name, new, old))
        else:
            kind = _Assignable if isinstance(old, property) and old.fset else _Restored
            MODE.patch(owner, name, kind(owner, name, old))


class IfNeeded:
    """A name that the release lacks. It hides nothing of an instance's own, and only old code is answered."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if isinstance(instance, torch.nn.Module):
            for table in ("_modules", "_parameters", "_buffers"):
                if self.name in instance.__dict__.get(table, ()):
                    return instance.__dict__[table][self.name]
        if not torch.compiler.is_compiling():
            # A later base, such as a mixin, may have it. An earlier one has it only if that is asking `super()`.
            for base in itertools.dropwhile(
                lambda base: not isinstance(vars(base).get(self.name), IfNeeded), cls.__mro__
            ):
                if not isinstance(own := vars(base).get(self.name, self), IfNeeded):
                    return own.__get__(instance, cls) if hasattr(own, "__get__") else own
            if is_old(frame := sys._getframe(1)):
                return self.serve(instance, cls, frame)
        raise AttributeError(self.name)

    def serve(self, instance: Any, cls: Any, frame: FrameType) -> Any:
        raise NotImplementedError


class _Working(IfNeeded):
    def __init__(self, name: str, change: str, old: Any) -> None:
        super().__init__(name)
        self._change, self._old = change, old

    def serve(self, instance: Any, cls: Any, frame: FrameType) -> Any:
        if not would_crash_without(frame, self.name):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {self.name!r}")
        MODE.note_repair(self._change, frame)
        return self._old.__get__(instance, cls)


def restore_if_needed(owner: Any, change: str, **attributes: Any) -> None:
    """Bring back what the release lacks, for old code that does not test for it."""
    for name, old in attributes.items():
        if not any(name in vars(base) for base in owner.__mro__):
            MODE.patch(owner, name, _Working(name, change, old))
