"""Questions that only the call stack or bytecode can answer. They lean on CPython, so each has a test of its own."""

import dis
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_running(method: Any, owner: object) -> bool:
    """Tell whether this thread is inside a call of `method` on `owner`."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return any(frame.f_code is code and any(value is owner for value in frame.f_locals.values()) for frame in _stack())


def running_self(module: str, method: str) -> Any:
    """Return the `self` of the innermost running `method` that `module` defines, or None."""
    for frame in _stack():
        if frame.f_code.co_name == method and frame.f_globals.get("__name__") == module:
            return frame.f_locals.get("self")
    return None


def name_of_caller() -> str:
    """Name the function that called the one that asks."""
    return sys._getframe(2).f_code.co_name


def unpacks_any_number(function: Any) -> bool:
    """Tell whether the function has an assignment such as `first, *rest = values`."""
    return any(step.opname == "UNPACK_EX" for step in dis.get_instructions(function))
