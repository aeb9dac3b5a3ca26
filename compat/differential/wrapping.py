"""Puts a function in front of a method or a module's function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_Wrapper = TypeVar("_Wrapper", bound=Callable[..., Any])
_MARK, _LEGACY_MARK = "_kvcompat_recorder", "_kvcompat_adapter"


def around(owner: Any, name: str) -> Callable[[_Wrapper], _Wrapper]:
    """The decorated function gets the original, and then its arguments."""

    def decorate(wrapper: _Wrapper) -> _Wrapper:
        member = inspect.getattr_static(owner, name)
        original = member.__func__ if isinstance(member, classmethod) else member

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        functools.update_wrapper(wrapped, original)
        vars(wrapped)[_MARK] = wrapped.__code__
        if getattr(original, _LEGACY_MARK, None) is getattr(original, "__code__", ...):
            vars(wrapped)[_LEGACY_MARK] = wrapped.__code__  # Or legacy mode would adapt it a second time.
        setattr(owner, name, classmethod(wrapped) if isinstance(member, classmethod) else wrapped)
        return wrapper

    return decorate


def needs_wrapping(cls: type, name: str) -> bool:
    """A mark alone would not do, since `functools.wraps` copies it to another's wrapper."""
    member = vars(cls).get(name)
    return inspect.isfunction(member) and vars(member).get(_MARK) is not member.__code__


def on_each_subclass(base: Any, action: Callable[[Any], None]) -> None:
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
        action(cls)

    base.__init_subclass__ = classmethod(init_subclass)
