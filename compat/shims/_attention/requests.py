"""Tells which blocks the running request has entered, also in the threads and pool jobs that it hands work to."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from .._patching import shared

# Blocks are named by keys, so that a context that outlives one does not keep its model alive.
# None means that it is not known whom the code is working for.
Keys = frozenset[object] | None

_entered: ContextVar[Keys] = ContextVar("entered", default=None)
_inherited: WeakKeyDictionary[threading.Thread, Keys] = WeakKeyDictionary()
_is_submitting: ContextVar[bool] = ContextVar("is_submitting", default=False)


def entered() -> Keys:
    keys = _entered.get()
    return _inherited.get(threading.current_thread()) if keys is None else keys


@contextmanager
def entering(key: object) -> Iterator[None]:
    """Blocks can be left in any order, and in another context."""
    before = entered()
    _entered.set((before or frozenset()) | {key})
    try:
        with shared("threads", _work_followed):
            yield
    finally:
        _entered.set((_entered.get() or frozenset()) - {key} or (None if before is None else frozenset()))


@contextmanager
def _work_followed() -> Iterator[None]:
    """Unlike a task, a thread or a pool job does not inherit the context of the code that starts it."""
    with ExitStack() as stack:
        stack.enter_context(_wrapped(threading.Thread, "start", _start))
        stack.enter_context(_wrapped(ThreadPoolExecutor, "submit", _submit))
        yield


@contextmanager
def _wrapped(owner: type, name: str, around: Callable[..., Any]) -> Iterator[None]:
    stock = getattr(owner, name)
    setattr(owner, name, wrapper := wraps(stock)(lambda *args, **kwargs: around(stock, *args, **kwargs)))
    try:
        yield
    finally:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, stock)


def _start(start: Callable[..., None], thread: threading.Thread, /, *args: Any, **kwargs: Any) -> None:
    if not _is_submitting.get():  # A pool's thread goes on to serve other requests.
        _inherited[thread] = entered() or None
    start(thread, *args, **kwargs)


def _submit(submit: Callable[..., Any], pool: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    keys = entered() or frozenset()

    def for_its_request(*args: Any, **kwargs: Any) -> Any:
        token = _entered.set(keys)
        try:
            return job(*args, **kwargs)
        finally:
            _entered.reset(token)

    token = _is_submitting.set(True)
    try:
        return submit(pool, for_its_request, *args, **kwargs)
    finally:
        _is_submitting.reset(token)
