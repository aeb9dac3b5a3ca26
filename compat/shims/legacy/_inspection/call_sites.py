"""Reads from the source how code uses a value, above all whether it takes a layer's result for a tuple.

Attention returned three values until 4.47, and a decoder layer a tuple until 4.53. On a bare tensor, `output[0]` is no
error: it is the first row of the batch.
"""

import ast
import builtins
import functools
import linecache
import re
import symtable
from collections.abc import Iterator
from math import inf
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

ANY_SIZE = 0
FIRST_ITEM = -1  # Only `[0]` is taken, which a tensor allows too.

_MOST_SIBLINGS = 100
_MESSAGE = re.compile(r"print|write|warn|warning(_once)?|info(_once)?|debug|error|exception|critical|log")

_Function = ast.FunctionDef | ast.Lambda | ast.Module


@functools.lru_cache(maxsize=64)
def parsed(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=64)
def _definitions(tree: ast.Module) -> dict[tuple[str, int], _Function]:
    found: dict[tuple[str, int], _Function] = {}
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
            found.setdefault((getattr(node, "name", "<lambda>"), first), node)
    return found


def _definition(code: CodeType) -> _Function | None:
    tree = parsed(code.co_filename)
    return tree if code.co_name == "<module>" else _definitions(tree).get((code.co_name, code.co_firstlineno))


def siblings(module: str | None, path: str) -> list[str]:
    """List the files beside a module of a package. A script has none, since anything may lie beside it."""
    is_in_package = "." in str(module) or Path(path).stem == "__init__"
    return sorted(map(str, Path(path).parent.glob("*.py")))[:_MOST_SIBLINGS] if is_in_package else []


def _working_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """Walk a tree without the text that is only for people: docstrings, messages, and strings that nothing reads."""
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    pending = [(tree, False)]
    while pending:
        node, is_for_people = pending.pop()
        if not (is_for_people and isinstance(node, ast.Constant)):
            yield node
        if isinstance(node, ast.Call):
            is_for_people = (
                bool(_MESSAGE.fullmatch(getattr(node.func, "attr", None) or getattr(node.func, "id", "")))
                or is_for_people
            )
        elif isinstance(node, ast.Assign):
            is_for_people = all(isinstance(target, ast.Name) and target.id not in read for target in node.targets)
            is_for_people &= not any(isinstance(part, (ast.Call, ast.Subscript)) for part in ast.walk(node.value))
        elif isinstance(node, ast.stmt):
            is_for_people = isinstance(node, ast.Raise) or (
                isinstance(node, ast.Expr) and isinstance(node.value, (ast.Constant, ast.JoinedStr))
            )
        message = getattr(node, "msg", None)
        pending += [(child, is_for_people or child is message) for child in ast.iter_child_nodes(node)]


def _words_in(tree: ast.AST) -> frozenset[str]:
    fields = ("value", "arg", "attr")
    found = (getattr(node, field, None) for node in _working_nodes(tree) for field in fields)
    return frozenset(word for word in found if isinstance(word, str))


@functools.lru_cache(maxsize=4096)
def _words_of(function: _Function) -> frozenset[str]:
    return _words_in(function)


def used_strings(code: CodeType) -> frozenset[str] | None:
    """Collect the strings and keywords that a function works with. None means that it has no source."""
    return None if (function := _definition(code)) is None else _words_of(function)


@functools.cache
def words_in_file(path: str) -> frozenset[str]:
    return _words_in(parsed(path))


def _names_it(node: ast.AST, word: str) -> bool:
    return any(word in getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node))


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
                index = parent.slice.value if isinstance(parent.slice, ast.Constant) else None
                sizes.append(3 if index == 2 else FIRST_ITEM if index == 0 else ANY_SIZE)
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
    """Tell whether a function assigns to `name` a value that has a name with `word` in it."""
    function = _definition(code)
    steps = () if function is None else (node for node in ast.walk(function) if isinstance(node, ast.Assign))
    return any(getattr(step.targets[0], "id", "") == name and _names_it(step.value, word) for step in steps)


def adds(code: CodeType, word: str) -> bool:
    """Tell whether a function has a sum in which a name with `word` in it is a term, whole or sliced."""
    for node in () if (function := _definition(code)) is None else ast.walk(function):
        if isinstance(node, (ast.BinOp, ast.AugAssign)) and isinstance(node.op, ast.Add):
            terms = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.value,)
            if any(_names_it(term, word) for term in terms):
                return True
    return False


def tests_for_none(code: CodeType, name: str) -> bool:
    function = _definition(code)
    tests = () if function is None else (node for node in ast.walk(function) if isinstance(node, ast.Compare))
    return any(getattr(test.left, "id", "") == name and isinstance(test.ops[0], (ast.Is, ast.IsNot)) for test in tests)


def is_tested_for_none(frame: FrameType, attribute: str) -> bool:
    """With `is None`, or as in `settings.max_length or 16`."""
    tested: list[ast.expr] = []
    for node in ast.walk(_definition(frame.f_code) or ast.Pass()):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            tested.append(node.left)
        elif isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
            tested += node.values[:-1]
    return any(getattr(value, "attr", "") == attribute for value in tested)


def passes_a_literal(frame: FrameType, method: str) -> bool:
    calls = (node for node in ast.walk(parsed(frame.f_code.co_filename)) if isinstance(node, ast.Call))
    here = (call for call in calls if call.lineno <= frame.f_lineno <= (call.end_lineno or 0))
    given = [
        given
        for call in here
        if getattr(call.func, "attr", "") == method
        for given in (*call.args, *(k.value for k in call.keywords))
    ]
    return bool(given) and all(isinstance(value, ast.Constant) for value in given)


def indexes_by(code: CodeType, word: str, index: str) -> bool:
    """Tell whether a function has something like `mask[:, :, index]`."""
    nodes = () if (function := _definition(code)) is None else ast.walk(function)
    slices = (node.slice for node in nodes if isinstance(node, ast.Subscript) and _names_it(node.value, word))
    return any(getattr(part, "id", "") == index for found in slices for part in getattr(found, "elts", ()))


@functools.cache
def tests_for_tuples(hook: CodeType) -> bool:
    """Such code takes a layer's result in either form. A test for a tensor elsewhere in the file shows nothing."""
    places = ((parsed(hook.co_filename), "tuple"), (_definition(hook) or ast.Pass(), "Tensor"))
    return any(
        _is_call_of(node, "isinstance") and _names_it(node, kind) for at, kind in places for node in ast.walk(at)
    )


def unbound_names(path: str, line: int) -> set[str]:
    """If this line is a star import, name what the file uses and never binds."""
    nodes = list(ast.walk(parsed(path)))
    if not any(
        isinstance(node, ast.ImportFrom) and node.lineno == line and node.names[0].name == "*" for node in nodes
    ):
        return set()
    top = symtable.symtable("".join(linecache.getlines(path)), path, "exec")
    bound = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    used, pending = set(), [top]
    while pending:
        pending += (table := pending.pop()).get_children()
        used |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced() and symbol.is_global()}
    return {name for name in used - bound if not name.startswith("_") and not hasattr(builtins, name)}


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
        return FIRST_ITEM
    if not isinstance(statement, ast.Assign) or not isinstance(value, ast.Call):
        return None
    target = statement.targets[0]
    if isinstance(target, ast.Name):
        return _size_by_use(function, target.id, statement.lineno)
    return _unpacked(target)


def _is_first_item(node: Any) -> bool:
    is_indexed_call = isinstance(node, ast.Subscript) and isinstance(node.value, ast.Call)
    return is_indexed_call and isinstance(node.slice, ast.Constant) and node.slice.value == 0
