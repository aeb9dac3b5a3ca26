"""Tells old code from the code that was written for this release."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar, cast

from ... import _patching
from ...port._releases import Minor
from .._state.mode import MISSING, MODE
from .call_sites import used_strings

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SHIMS = __name__.rpartition(".legacy.")[0]
LEGACY_PACKAGE = f"{_SHIMS}.legacy"
# These only pass a call on.
_PLUMBING = (
    *("torch", "accelerate", "kernels", "transformers.modeling_layers", "transformers.utils"),
    *(_SHIMS, f"{_SHIMS.rpartition('.')[0]}.differential"),
)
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


# The packages that get old meanings, each with its release if the user named one. "" stands for all other code.
_old: dict[str, Minor | None] = {}


def take_for_old(packages: Sequence[str] | None, release: Minor | None) -> None:
    _old.update({name: release or _old.get(name) for name in packages or [""]})
    MODE.on_exit(_forget_packages)
    clear_caches()


def _forget_packages() -> None:
    _old.clear()
    clear_caches()


_caches: list[Callable[[], object]] = []


def until_the_packages_change(function: _Function) -> _Function:
    """Like `functools.cache`, for an answer that depends on which code is old."""
    cached = functools.cache(function)
    _caches.append(cached.cache_clear)
    return cast(_Function, cached)


def clear_caches() -> None:
    for clear in _caches:
        clear()


def _entry(name: str | None) -> str | None:
    return max((package for package in _old if not package or _is_within(name, [package])), key=len, default=None)


@until_the_packages_change
def is_old_module(name: str | None) -> bool:
    return not _is_within(name, _CURRENT) and (not _old or _entry(name) is not None)


@until_the_packages_change
def told_release(name: str | None) -> Minor | None:
    return _old.get(_entry(name) or "")


def keep_current(*modules: str) -> None:
    _CURRENT.extend(modules)
    clear_caches()


@functools.cache
def _is_plumbing(name: str | None) -> bool:
    return _is_within(name, (*_PLUMBING, "importlib"))


def is_old(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    if name is None and frame.f_back is not None:  # Code under eval, such as a guard of torch.compile.
        return is_old(frame.f_back)
    return is_old_module(name)


def caller() -> FrameType:
    """Return the nearest frame that does more than pass a call on."""
    frame = sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def old_callers() -> Iterator[FrameType]:
    """List the running frames of old code, the nearest first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_old(frame) and str(frame.f_globals.get("__name__")).partition(".")[0] not in sys.stdlib_module_names:
            yield frame
        frame = frame.f_back


def reader() -> FrameType:
    """Return the frame that gets or sets an attribute of a configuration."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("__getattribute__", "__setattr__", "__strict_setattr__"):
        frame = frame.f_back
    return frame


def importer() -> FrameType:
    """Return the frame that imports a module, through the import system and legacy mode's own code."""
    frame = sys._getframe(1)
    passing = ("importlib", "transformers.utils.import_utils", LEGACY_PACKAGE)
    while frame.f_back and _is_within(frame.f_globals.get("__name__"), passing):
        frame = frame.f_back
    return frame


class AdaptedAttribute:
    """Old code that is set on one model. It is no closure, so that a copy or a pickle of the model gets its own."""

    def __init__(self, function: Any, adapt: Callable[[Any], Any]) -> None:
        self.__wrapped__, self._adapt = function, adapt

    @functools.cached_property
    def _adapted(self) -> Any:
        return self._adapt(self.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._adapted(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {"__wrapped__": self.__wrapped__, "_adapt": self._adapt}

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__self__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def bound_arguments(function: Any) -> int:
    """Count the positional arguments that a method or a partial supplies by itself."""
    if isinstance(function, functools.partial):
        return len(function.args) + bound_arguments(function.func)
    return 0 if isinstance(function, FunctionType) else 1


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
        elif isinstance(function, AdaptedAttribute):
            function = function.__wrapped__
        elif callable(function) and hasattr(type(function).__call__, "__code__"):
            function = type(function).__call__
        else:
            return


def old_parts(function: Any) -> Iterator[Any]:
    """List the parts of a callable that are old code. `functools.wraps` fakes `__module__`."""
    return (part for part in wrapped_chain(function) if is_old_module(part.__globals__.get("__name__")))


def old_function(function: Any) -> Any:
    return next(old_parts(function), None)


def words(function: Any) -> set[str]:
    """Collect the attribute names, keywords and strings that a function's code works with."""
    return set[str]().union(*map(_words_of, wrapped_chain(function)))


def old_words(function: Any) -> set[str]:
    return set[str]().union(*map(_words_of, old_parts(function)))


def _words_of(function: Any) -> set[str]:
    names: set[str] = set()
    strings: set[str] = set()
    pending = [function.__code__]
    while pending:
        item = pending.pop()
        if isinstance(item, CodeType):
            names.update(item.co_names, item.co_varnames[: item.co_argcount + item.co_kwonlyargcount])
            pending += item.co_consts
        elif isinstance(item, tuple):
            pending += item
        elif isinstance(item, str):
            strings.add(item)
    if is_old_module(function.__globals__.get("__name__")) and strings:
        used = used_strings(function.__code__)
        strings = set(filter(str.isidentifier, strings - {function.__doc__} if used is None else strings & used))
    return names | strings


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
    if isinstance(function, AdaptedAttribute):
        return True
    # By its code, because a library's own functools.wraps copies every attribute.
    function = getattr(function, "__func__", function)
    return getattr(function, "_kvcompat_adapter", MISSING) is getattr(function, "__code__", None)


def is_hook_wrapper(function: Any) -> bool:
    """Tell a method that `compress` has put there, and will want to take back."""
    outermost = next(wrapped_chain(function), None)
    return outermost is not None and outermost.__globals__ is vars(_patching)
