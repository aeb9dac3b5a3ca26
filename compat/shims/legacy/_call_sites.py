"""Reads from the source how code uses a value, above all whether it takes a layer's result for a tuple.

Attention returned three values until 4.47, and a decoder layer a tuple until 4.53. On a bare tensor, `output[0]` is no
error: it is the first row of the batch.
"""

import ast
import functools
import linecache
from math import inf
from types import CodeType, FrameType
from typing import Any

ANY_SIZE = 0

_Function = ast.FunctionDef | ast.Lambda | ast.Module


@functools.lru_cache(maxsize=64)
def parsed(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _definition(code: CodeType) -> _Function | None:
    tree = parsed(code.co_filename)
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


def _size_by_use(function: _Function, name: str, since: int) -> int | None:
    """A name stands for a tuple if it is indexed or unpacked, and never used as only a tensor could be."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == name]
    rebound = min(
        (node.lineno for node in names if isinstance(node.ctx, ast.Store) and node.lineno > since), default=inf
    )
    uses = {node for node in names if isinstance(node.ctx, ast.Load) and node.lineno <= rebound}
    sizes = []
    for parent in ast.walk(function):
        for child in uses.intersection(ast.iter_child_nodes(parent)):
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
def size_of_argument(code: CodeType, name: str) -> int | None:
    """Return the size of tuple that a function takes this argument for, or None if not for a tuple."""
    function = _definition(code)
    return None if function is None else _size_by_use(function, name, 0)


def updates_a_cache(code: CodeType) -> bool:
    """A cache's `update` takes keys and values, and a dictionary's one argument. With no source the answer is yes."""
    if (function := _definition(code)) is None:
        return True
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(
        len(call.args) > 1 or any(keyword.arg == "key_states" for keyword in call.keywords)
        for call in calls
        if getattr(call.func, "attr", "") == "update"
    )


def is_set_from(code: CodeType, name: str, word: str) -> bool:
    """Tell whether a function assigns to `name` a value in whose text `word` occurs."""
    function = _definition(code)
    steps = () if function is None else (node for node in ast.walk(function) if isinstance(node, ast.Assign))
    return any(getattr(step.targets[0], "id", "") == name and word in ast.unparse(step.value) for step in steps)


def adds(code: CodeType, word: str) -> bool:
    """Tell whether a function has a sum in which a name with `word` in it is a term, whole or sliced."""
    for node in () if (function := _definition(code)) is None else ast.walk(function):
        if isinstance(node, (ast.BinOp, ast.AugAssign)) and isinstance(node.op, ast.Add):
            terms = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.value,)
            if any(word in ast.unparse(term) for term in terms):
                return True
    return False


def tests_for_none(code: CodeType, name: str) -> bool:
    function = _definition(code)
    tests = () if function is None else (node for node in ast.walk(function) if isinstance(node, ast.Compare))
    return any(getattr(test.left, "id", "") == name and isinstance(test.ops[0], (ast.Is, ast.IsNot)) for test in tests)


def size_of_result(frame: FrameType) -> int | None:
    """Return the same for the result of the call that `frame` is making."""
    return _size_at(frame.f_code, frame.f_lineno)


@functools.cache
def _size_at(code: CodeType, line: int) -> int | None:
    if (function := _definition(code)) is None:
        return None
    for node in ast.walk(function):
        if isinstance(node, (ast.Assign, ast.Return, ast.Expr)) and node.lineno <= line <= (node.end_lineno or 0):
            return _size_in(function, node)
    return None


def _size_in(function: _Function, statement: ast.Assign | ast.Return | ast.Expr) -> int | None:
    value: Any = statement.value
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call) and getattr(value.func, "attr", "") == "append":
        value = value.args[0]
    # Follow `layer(x)[0].float()` down to the call.
    while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and _is_first_item(value.func.value):
        value = value.func.value
    if _is_first_item(value):
        return ANY_SIZE
    if not isinstance(statement, ast.Assign) or not isinstance(value, ast.Call):
        return None
    target = statement.targets[0]
    if isinstance(target, ast.Name):
        return _size_by_use(function, target.id, statement.lineno)
    return _unpacked(target)


def _is_first_item(node: Any) -> bool:
    is_indexed_call = isinstance(node, ast.Subscript) and isinstance(node.value, ast.Call)
    return is_indexed_call and isinstance(node.slice, ast.Constant) and node.slice.value == 0
