"""What a frame is doing as it asks for a name that is gone, and whether it is ready for a no."""

import ast
import functools
from types import CodeType, FrameType

from ..._probes import instruction_at, is_looked_into
from .call_sites import parsed
from .callers import is_old

_IMPORT_ERRORS = frozenset({"ImportError", "ModuleNotFoundError"})
_ANY_ERROR = {"Exception", "BaseException"}


def spells_out(frame: FrameType, name: str) -> bool:
    """Tell `owner.name` and `from owner import name` from getattr and hasattr."""
    if name not in frame.f_code.co_names:
        return False
    step = instruction_at(frame.f_code, frame.f_lasti)
    return step.argval == name and step.opname.startswith(("LOAD_", "IMPORT_FROM"))


def looks_into_it(frame: FrameType) -> bool:
    """Tell `owner.name.get(...)` and `owner.name["key"]` from any other use of `owner.name`."""
    return is_looked_into(frame.f_code, frame.f_lasti)


def is_importing(frame: FrameType) -> bool:
    return instruction_at(frame.f_code, frame.f_lasti).opname.startswith("IMPORT_")


def imports_module(frame: FrameType, module: str) -> bool:
    step = instruction_at(frame.f_code, frame.f_lasti)
    return step.opname == "IMPORT_NAME" and f"{step.argval}.".startswith(f"{module}.")


def would_crash_without(frame: FrameType, name: str) -> bool:
    """Code that asks in any other way may be right on stock transformers, so it gets stock's answer."""
    return is_old(frame) and spells_out(frame, name) and not has_fallback(frame)


def has_fallback(frame: FrameType) -> bool:
    """A caller further out counts only if it names the very error. Most programs run under some `except Exception`."""
    errors = _IMPORT_ERRORS if is_importing(frame) else frozenset({"AttributeError"})
    if _caught(frame.f_code, frame.f_lineno) & (errors | _ANY_ERROR):
        return True
    outer = frame.f_back
    while outer is not None and not f"{outer.f_globals.get('__name__')}.".startswith("transformers."):
        is_machinery = str(outer.f_globals.get("__name__")).startswith(("importlib", "runpy", "_pytest"))
        if not is_machinery and is_old(outer) and _caught(outer.f_code, outer.f_lineno) & errors:
            return True
        outer = outer.f_back
    return False


@functools.lru_cache(maxsize=4096)
def _caught(code: CodeType, line: int) -> frozenset[str]:
    """Name the exceptions that this line can raise and live."""
    node: ast.AST = parsed(code.co_filename)
    if not getattr(node, "body", None):  # With no source, any mention counts.
        return frozenset(code.co_names) - _ANY_ERROR
    found: set[str] = set()
    while inner := next((child for child in ast.iter_child_nodes(node) if _holds(child, line)), None):
        if isinstance(node, ast.FunctionDef):
            found.clear()
        elif isinstance(node, ast.Try) and inner in node.body:
            for handler in node.handlers:
                if not isinstance(handler.body[-1], ast.Raise):
                    found |= _names_in(handler.type) if handler.type else _ANY_ERROR
        elif isinstance(node, ast.With) and inner in node.body:  # Such as contextlib.suppress.
            found.update(*map(_names_in, node.items))
        node = inner
    return frozenset(found)


def _holds(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= (getattr(node, "end_lineno", None) or 0)


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
