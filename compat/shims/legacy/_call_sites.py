"""Reads from the source whether code takes a layer's result for a tuple.

Attention returned three values until 4.47, and a decoder layer a tuple until 4.53. On a bare tensor, `output[0]` is no
error: it is the first row of the batch.
"""

import ast
import functools
import linecache
from types import CodeType, FrameType
from typing import Any

ANY_SIZE = 0

_Function = ast.FunctionDef | ast.Lambda | ast.Module


@functools.lru_cache(maxsize=64)
def _parsed(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _definition(code: CodeType) -> _Function | None:
    tree = _parsed(code.co_filename)
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)) and getattr(node, "name", "<lambda>") == code.co_name:
            first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
            if first == code.co_firstlineno:
                return node
    return tree if code.co_name == "<module>" else None


def _unpacked(target: ast.AST) -> int | None:
    if not isinstance(target, (ast.Tuple, ast.List)):
        return None
    return ANY_SIZE if any(isinstance(item, ast.Starred) for item in target.elts) else len(target.elts)


def _size_by_use(function: _Function, name: str) -> int | None:
    """A name stands for a tuple if it is indexed or unpacked, and never used as only a tensor could be."""
    sizes = []
    for parent in ast.walk(function):
        for child in ast.iter_child_nodes(parent):
            if not (isinstance(child, ast.Name) and child.id == name and isinstance(child.ctx, ast.Load)):
                continue
            if isinstance(parent, ast.Subscript) and parent.value is child and not isinstance(parent.slice, ast.Tuple):
                index = parent.slice.value if isinstance(parent.slice, ast.Constant) else 0
                sizes.append(3 if index == 2 else ANY_SIZE)
            elif isinstance(parent, ast.Assign) and (size := _unpacked(parent.targets[0])) is not None:
                sizes.append(size)
            elif not isinstance(parent, (ast.Return, ast.Starred)) and not _is_call_of(parent, "len", "list"):
                return None
    return max(sizes, default=None)


def _is_call_of(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


@functools.cache
def size_of_argument(code: CodeType, position: int) -> int | None:
    """Return the size of tuple that a function takes this argument for, or None if not for a tuple."""
    function = _definition(code) if position < code.co_argcount else None
    return None if function is None else _size_by_use(function, code.co_varnames[position])


def size_of_result(frame: FrameType, *, must_feed_back: bool) -> int | None:
    """Return the same for the result of the call that `frame` is making."""
    return _size_at(frame.f_code, frame.f_lineno, must_feed_back)


@functools.cache
def _size_at(code: CodeType, line: int, must_feed_back: bool) -> int | None:
    if (function := _definition(code)) is None:
        return None
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and node.lineno <= line <= (node.end_lineno or 0):
            return _size_assigned(function, node.targets[0], node.value, must_feed_back)
    return None


def _size_assigned(function: _Function, target: ast.AST, value: Any, must_feed_back: bool) -> int | None:
    is_first_item = _is_first_item(value)
    call = value.value if is_first_item else value
    if not isinstance(call, ast.Call):
        return None
    if (size := _unpacked(target)) is not None:
        return None if is_first_item else size
    given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "hidden_states")]
    inputs = {ast.unparse(argument) for argument in given}
    # `hidden = layer(hidden)[0]` can only mean a tuple. Elsewhere, code outside a model may mean the first row.
    if is_first_item:
        return ANY_SIZE if not must_feed_back or ast.unparse(target) in inputs else None
    feeds_back = any(
        isinstance(node, ast.Assign)
        and _is_first_item(node.value)
        and ast.unparse(node.value.value) == ast.unparse(target)  # type: ignore[attr-defined]
        and ast.unparse(node.targets[0]) in inputs
        for node in ast.walk(function)
    )
    size = _size_by_use(function, target.id) if isinstance(target, ast.Name) and not must_feed_back else None
    return ANY_SIZE if size is None and feeds_back else size


def _is_first_item(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and node.slice.value == 0
