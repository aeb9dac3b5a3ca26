"""Patches that several users can hold at once, and give up in any order."""

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import MethodType
from typing import Any

_lock = threading.RLock()
_held: dict[Hashable, tuple[ExitStack, Any, list[None]]] = {}


@contextmanager
def shared(key: Hashable, patch: Callable[[], AbstractContextManager[Any]]) -> Iterator[Any]:
    """Enter `patch()` for the first user of `key`, and leave it after the last."""
    with _lock:
        if key not in _held:
            stack = ExitStack()
            _held[key] = stack, stack.enter_context(patch()), []
        stack, value, users = _held[key]
        users.append(None)
    try:
        yield value
    finally:
        with _lock:
            users.pop()
            if not users:
                del _held[key]
                stack.close()


def held_by_anyone(keys: Iterable[Hashable]) -> bool:
    return bool(_held) and any(key in _held for key in keys)


@contextmanager
def listed(listeners: list[Any], listener: Any) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


@contextmanager
def overridden(owner: object, name: str, value: Any) -> Iterator[None]:
    """Set an attribute on this object alone, and afterwards leave no trace of it."""
    state = vars(owner)
    before = {name: state[name]} if name in state else {}
    state[name] = value
    try:
        yield
    finally:
        # What someone else has put on top in the meantime is theirs to undo.
        if state.get(name) is value:
            del state[name]
            state.update(before)


@contextmanager
def surrounded(owner: object, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Send calls of one object's method to `around(original, *args, **kwargs)`."""
    original, of_class, is_active = getattr(owner, name), getattr(type(owner), name), True

    @functools.wraps(of_class)  # generate reads signatures.
    def method(this: object, /, *args: Any, **kwargs: Any) -> Any:
        if this is not owner:  # A deep copy of the model must not run the original's weights.
            return of_class(this, *args, **kwargs)
        return around(original, *args, **kwargs) if is_active else original(*args, **kwargs)

    with overridden(owner, name, MethodType(method, owner)):
        try:
            yield
        finally:
            is_active = False


def rebind_everywhere(replacement: Callable[[Any], Any]) -> None:
    """Offer each global of each loaded module to `replacement`, which returns None to leave it."""
    for module in list(sys.modules.values()):
        state = getattr(module, "__dict__", None)
        for name, value in list(state.items()) if isinstance(state, dict) else ():
            if (new := replacement(value)) is not None:
                vars(module)[name] = new
