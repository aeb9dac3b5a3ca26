"""Questions that only the call stack or bytecode can answer. They lean on CPython, so each has a test of its own."""

import dis
import inspect
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

_SHIMS = f"{__package__}."


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_running(method: Any, owner: object) -> bool:
    """Tell whether this thread is inside a call of `method` on `owner`."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return any(frame.f_code is code and any(value is owner for value in frame.f_locals.values()) for frame in _stack())


def running_variables(module: str, method: str) -> Mapping[str, Any]:
    """Return the variables of the innermost running `method` that `module` defines. There are none if none runs."""
    for frame in _stack():
        if frame.f_code.co_name == method and frame.f_globals.get("__name__") == module:
            return frame.f_locals
    return {}


def running_self(module: str, method: str) -> Any:
    return running_variables(module, method).get("self")


def running_modules() -> list[tuple[Any, dict[str, Any]]]:
    """List the torch modules that are being called, the innermost first, each with its arguments by name."""
    calls: dict[int, tuple[Any, dict[str, Any]]] = {}
    for frame in _stack():
        name = frame.f_code.co_name
        own = frame.f_locals if name in ("forward", "_call_impl") else {}
        if hasattr(type(module := own.get("self")), "_call_impl"):
            # A forward changes its arguments, so its own count only if it was called directly.
            calls[id(module)] = module, dict(own) if name == "forward" else by_name(module, own["args"], own["kwargs"])
    return list(calls.values())


def by_name(part: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name the arguments of a call of `part`, for reading."""
    return {**dict(zip(parameters_of(type(part).forward), args, strict=False)), **kwargs}


@lru_cache(maxsize=64)
def parameters_of(method: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(method).parameters)[1:]


def outside_caller() -> str:
    """Name the module of the nearest running code that is not the shims'."""
    modules = (str(frame.f_globals.get("__name__")) for frame in _stack())
    return next((name for name in modules if not name.startswith(_SHIMS)), "")


def is_called_by_itself(owner: object) -> bool:
    """Tell whether the function that asks was called by a method of `owner`, directly or through the shims."""
    for frame in _stack():
        if frame.f_locals.get("self") is owner:
            return True
        if not str(frame.f_globals.get("__name__")).startswith(_SHIMS):
            break
    return False


def running_generators() -> list[FrameType]:
    """List the frames of the running generators that are not the shims', the innermost first."""
    flags = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
    in_this_task = takewhile(lambda frame: frame.f_globals.get("__package__") != "asyncio", _stack())
    frames = (frame for frame in in_this_task if frame.f_code.co_flags & flags)
    return [frame for frame in frames if not str(frame.f_globals.get("__name__")).startswith(_SHIMS)]


def name_of_caller() -> str:
    """Name the function that called the one that asks."""
    return sys._getframe(2).f_code.co_name


def unpacks_any_number(function: Any) -> bool:
    """Tell whether the function has an assignment such as `first, *rest = values`."""
    return any(step.opname == "UNPACK_EX" for step in dis.get_instructions(function))


def reads_variable(function: Any, name: str) -> bool:
    """From Python 3.13 one instruction may load two variables."""
    loads = (step.argval for step in dis.get_instructions(function) if step.opname.startswith("LOAD_FAST"))
    return any(name in (found if isinstance(found, tuple) else [found]) for found in loads)


def has_constant(function: Any, value: str) -> bool:
    """Tell whether the code uses this string, alone or in a tuple. A docstring or a comment does not count."""
    loads = (step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_CONST")
    return any(value in (found if isinstance(found, (tuple, frozenset)) else [found]) for found in loads)


@lru_cache(maxsize=4096)
def instruction_at(code: CodeType, offset: int) -> dis.Instruction:
    return [step for step in dis.get_instructions(code) if step.offset <= max(offset, 0)][-1]


@lru_cache(maxsize=4096)
def is_looked_into(code: CodeType, offset: int) -> bool:
    """Tell whether what this instruction loads is at once indexed with a constant, or asked for an attribute."""
    first, *rest = [step for step in dis.get_instructions(code) if step.offset > offset][:2]
    # From Python 3.14 an index is one of the binary operators.
    is_indexed = any(
        step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]") for step in rest
    )
    return first.opname in ("LOAD_ATTR", "LOAD_METHOD") or (first.opname == "LOAD_CONST" and is_indexed)


def assigns(function: Any, names: Container[str]) -> bool:
    """From Python 3.13 one instruction may store two variables, or store one and load another."""
    stores = (step for step in dis.get_instructions(function) if step.opname.startswith("STORE_FAST"))
    stored = (
        step.argval[: step.opname.count("STORE")] if isinstance(step.argval, tuple) else [step.argval]
        for step in stores
    )
    return any(name in names for found in stored for name in found)


def size_that_is_unpacked() -> int | None:
    """Count the names that get the asking function's result, in the nearest caller up to a model's own code."""
    for frame in _stack():
        if (size := _size_unpacked_after(frame.f_code, frame.f_lasti)) is not None:
            return size
        if str(frame.f_globals.get("__name__")).startswith("transformers.models."):
            break
    return None


@lru_cache(maxsize=4096)
def _size_unpacked_after(code: CodeType, offset: int) -> int | None:
    step = next((step for step in dis.get_instructions(code) if step.offset > offset), None)
    return step.arg if step is not None and step.opname == "UNPACK_SEQUENCE" else None
