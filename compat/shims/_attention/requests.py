"""Tells which blocks the running request has entered, also in the threads and pool jobs that it hands work to."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import Any

from .._patching import shared
from .._probes import running_generators

# Blocks are named by keys, so that a context that outlives one does not keep its model alive.
# None means that it is not known whom the code is working for.
Keys = frozenset[object] | None

_entered: ContextVar[Keys] = ContextVar("entered", default=None)
_is_submitting: ContextVar[bool] = ContextVar("is_submitting", default=False)
_job = threading.local()  # For a pool job that runs in a context of its own, as `asyncio.to_thread` has it.
# The generator in which a block was entered. A server may resume it in any thread or context.
_generators: dict[object, FrameType] = {}


def entered() -> Keys:
    keys = _entered.get()
    if keys is None:
        keys = getattr(_job, "keys", None)
    if not _generators:
        return keys
    running, owners = running_generators(), dict(_generators)
    own = {key for key, frame in owners.items() if frame in running}
    if not own:
        return keys
    # Another run of the same generator is another request.
    others = {key for key, frame in owners.items() if any(frame.f_code is owners[mine].f_code for mine in own)}
    return (keys or frozenset()) - others | own


@contextmanager
def entering(key: object) -> Iterator[None]:
    """Blocks can be left in any order, and in another context."""
    before = _entered.get()
    _entered.set((before or frozenset()) | {key})
    if generators := running_generators():
        _generators[key] = generators[0]
    try:
        with shared("threads", _work_followed):
            yield
    finally:
        _generators.pop(key, None)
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
    # A pool's thread goes on to serve other requests. A script's main thread has no others.
    is_of_a_pool = _is_submitting.get() or (type(thread).__module__.startswith("multiprocessing") and _may_serve())
    if not is_of_a_pool and (keys := entered()):
        run = thread.run

        def run_for_its_request() -> None:
            del thread.run
            _entered.set(keys)
            run()

        thread.run = run_for_its_request  # type: ignore[method-assign]
    start(thread, *args, **kwargs)


def _may_serve() -> bool:
    return threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop() is not None


def _submit(submit: Callable[..., Any], pool: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    keys = entered() or frozenset()

    def for_its_request(*args: Any, **kwargs: Any) -> Any:
        token, _job.keys = _entered.set(keys), keys
        try:
            return job(*args, **kwargs)
        finally:
            _entered.reset(token)
            _job.keys = None

    token = _is_submitting.set(True)
    try:
        return submit(pool, for_its_request, *args, **kwargs)
    finally:
        _is_submitting.reset(token)
