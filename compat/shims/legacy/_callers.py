"""Tells old code from the code that was written for this release."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from ._mode import MISSING, MODE

_SHIMS = __name__.rpartition(".legacy.")[0]
# These only pass a call on.
_PLUMBING = ("torch", "accelerate", "kernels", "transformers.modeling_layers", "transformers.utils", _SHIMS)
# These keep every new meaning. Model code from the Hub is in `transformers_modules`, and is not among them.
_CURRENT = [
    *_PLUMBING,
    "transformers",
    "huggingface_hub",
    "inspect",
    "copy",
    "abc",
    f"{_SHIMS.rpartition('.')[0]}.testing",
]


def _is_within(module: object, packages: Any) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@functools.cache
def is_old_module(name: str | None) -> bool:
    return not _is_within(name, _CURRENT)


def keep_current(*modules: str) -> None:
    _CURRENT.extend(modules)
    is_old_module.cache_clear()


@functools.cache
def _is_plumbing(name: str | None) -> bool:
    return _is_within(name, (*_PLUMBING, "importlib"))


def is_old(frame: FrameType) -> bool:
    return is_old_module(frame.f_globals.get("__name__"))


def caller() -> FrameType:
    """Return the nearest frame that does more than pass a call on."""
    frame = sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def importer() -> FrameType:
    """Return the frame that asks a module for a name, through the import system and legacy mode's own code."""
    frame = sys._getframe(1)
    passing = ("importlib", "transformers.utils.import_utils", __package__)
    while frame.f_back and _is_within(frame.f_globals.get("__name__"), passing):
        frame = frame.f_back
    return frame


def wrapped_chain(function: Any) -> Iterator[Any]:
    """List the plain functions behind a callable, from the outside in."""
    for _ in range(32):
        if isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__func__"):
            function = function.__func__
        elif isinstance(getattr(function, "__code__", None), CodeType):
            yield function
            function = vars(function).get("__wrapped__")
        elif callable(function) and hasattr(type(function).__call__, "__code__"):
            function = type(function).__call__
        else:
            return


def old_function(function: Any) -> Any:
    """Return the outermost part of a callable that is old code, or None. `functools.wraps` fakes `__module__`."""
    return next((part for part in wrapped_chain(function) if is_old_module(part.__globals__.get("__name__"))), None)


def words(function: Any) -> set[str]:
    """Collect the attribute names, keywords and strings in a function's code."""
    found: set[str] = set()
    pending: list[Any] = [part.__code__ for part in wrapped_chain(function)]
    while pending:
        item = pending.pop()
        if isinstance(item, CodeType):
            pending += [item.co_names, item.co_consts, item.co_varnames[: item.co_argcount + item.co_kwonlyargcount]]
        elif isinstance(item, tuple):
            pending += item
        elif isinstance(item, str):
            found.add(item)
    return found


class Restored:
    """A class attribute that has its old meaning for old code, and for all other code is as it was."""

    def __init__(self, owner: Any, name: str, old: Any) -> None:
        self._owner, self._name, self._old, self._own = owner, name, old, vars(owner).get(name, MISSING)
        self._exists = hasattr(owner, name)

    def _old_caller(self) -> FrameType | None:
        if torch.compiler.is_compiling() or not MODE.is_on:
            return None
        frame = sys._getframe(2)
        if frame.f_code is torch.nn.Module.__setattr__.__code__:  # From 4.44 to 4.49 a cache is a Module.
            frame = sys._getframe(3)
        origin = frame
        # An override that transformers called, and that calls super(), passes on the new meaning.
        while self._exists and self._name != "__init__" and origin.f_code.co_name == self._name and origin.f_back:
            origin = origin.f_back
            while origin.f_back and origin.f_globals.get("__package__") == __package__:
                origin = origin.f_back
        return frame if is_old(frame) and is_old(origin) else None

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if (frame := self._old_caller()) is not None:
            found = self._old.__get__(instance, cls)
            if not self._name.startswith("__"):  # Those say themselves whether they did anything old.
                MODE.note(self._name, frame)
            return found
        if self._own is MISSING:
            return getattr(super(self._owner, cls if instance is None else instance), self._name)
        return self._own.__get__(instance, cls) if hasattr(self._own, "__get__") else self._own


class RestoredProperty(Restored):
    """The same for an attribute that can be assigned."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if (frame := self._old_caller()) is not None:
            found = self._old.__get__(instance, cls)
            MODE.note(self._name, frame)
            return found
        return super().__get__(instance, cls)

    def __set__(self, instance: Any, value: Any) -> None:
        if self._name not in vars(instance) and (frame := self._old_caller()) is not None:
            MODE.note(self._name, frame)
            self._old.__set__(instance, value)
        elif hasattr(self._own, "__set__"):
            self._own.__set__(instance, value)
        else:
            vars(instance)[self._name] = value


def restore(owner: Any, **attributes: Any) -> None:
    for name, old in attributes.items():
        kind = RestoredProperty if isinstance(old, property) and old.fset else Restored
        MODE.patch(owner, name, kind(owner, name, old))


def note_caller(name: str) -> None:
    MODE.note(name, caller())


def adapter_of(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `functools.wraps`, for a wrapper that `is_adapter` will know."""

    def decorate(wrapper: Callable[..., Any]) -> Any:
        functools.update_wrapper(wrapper, function)
        vars(wrapper).update(_kvcompat_adapter=wrapper.__code__)
        return wrapper

    return decorate


def is_adapter(function: Any) -> bool:
    # By its code, because a library's own functools.wraps copies every attribute.
    function = getattr(function, "__func__", function)
    return getattr(function, "_kvcompat_adapter", MISSING) is getattr(function, "__code__", None)


def is_hook_wrapper(function: Any) -> bool:
    """Tell a method that `compress` has put there, and will want to take back."""
    outermost = next(wrapped_chain(function), None)
    return outermost is not None and outermost.__globals__.get("__package__") == _SHIMS
