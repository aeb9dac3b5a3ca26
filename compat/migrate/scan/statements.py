"""Walks statements, keeping track of which releases reach each one."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

from .conditions import Branch, picked_module
from .containers import element, joined
from .definitions import annotation, define_class, define_function, walk_function
from .expressions import assign, branches, check_guard, evaluate
from .imports import walk_import, walk_import_from
from .queries import path_of
from .rules.additive_mask import check_added_mask
from .scope import Handler, Scope
from .stock import is_cache
from .values import NONE, Const, Plain, Value, cases, either, settled, split

_ERRORS = {"ImportError", "AttributeError", "TypeError", "KeyError", "IndexError", "ValueError"}
_KINDS_OF = {"ModuleNotFoundError": {"ImportError"}, "LookupError": {"KeyError", "IndexError"}}
_ONLY_TELLS = re.compile(r"print|.*\.(debug|info|warn\w*|error|exception|print_exc)")
_RELEASE_FLAG = re.compile(r"(?i)(is|has)_transformers_(?!available|installed|model)|transformers_(version|v?\d)")
_UNSET = (None, NONE)
# A catch-all around more statements than this is there for trouble in general, and is no guard.
_LONGEST_GUARDED = 3


def walk(scope: Scope, body: Sequence[ast.stmt]) -> None:
    for index, node in enumerate(body):
        if not scope.reach:
            return
        scope.statement = node
        if isinstance(node, ast.If):
            _if(scope, node, body[index + 1 :])
        else:
            _WALKERS.get(type(node), _other)(scope, node)


def _other(scope: Scope, node: ast.AST) -> None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            evaluate(scope, child)


def _run(scope: Scope, start: Branch, names: dict[str, Value], body: Sequence[ast.stmt]) -> Branch:
    scope.reach, scope.names = start.reach, names | start.names
    scope.paths.update(path for path in start.names if "." in path)
    walk(scope, body)
    return Branch(scope.reach, scope.names)


def _join(scope: Scope, names: dict[str, Value], ends: list[Branch]) -> None:
    """Go on after branches, in the dictionary that functions defined here will look into."""
    first, *others = [end for end in ends if end.reach] or [Branch(0, names)]
    for other in others:
        for name in first.names.keys() | other.names.keys():
            if "." in name and (name not in first.names or name not in other.names):
                first.names.pop(name, None)
                continue
            one, two = first.names.get(name, other.names.get(name)), other.names.get(name, first.names.get(name))
            if one is not two:
                both = first.reach & other.reach
                one = split((first.reach & ~both, one), (other.reach & ~both, two), (both, either(one, two)))
            first.names[name] = one
        first.reach |= other.reach
    if first.names is not names:
        names.clear()
        names.update(first.names)
    scope.reach, scope.names = first.reach, names


def _if(scope: Scope, node: ast.If, following: Sequence[ast.stmt]) -> None:
    names, ends, outer_guard = scope.names, [], scope.unknown_guard
    rest: Sequence[ast.stmt] = [node]
    while len(rest) == 1 and isinstance(rest[0], ast.If) and scope.reach:  # A loop, since chains of elif can be long.
        scope.statement = node = rest[0]
        if not _only_keeps_up(node):
            leaves = isinstance(node.body[-1], (ast.Return, ast.Continue))
            check_guard(scope, node.test, [*node.orelse, *(following if leaves else ())])
        true, false = branches(scope, node.test)
        if true.reach == false.reach and (flag := _looks_like_a_release_flag(node.test)):
            scope.unknown_guard = flag
        true.names |= picked_module(scope, node.test)
        before = scope.names
        ends.append(_run(scope, true, before, node.body))
        scope.reach, scope.names, rest = false.reach, before | false.names, node.orelse
    ends.append(_run(scope, Branch(scope.reach), scope.names, rest))
    scope.unknown_guard = outer_guard
    _join(scope, names, ends)


def _looks_like_a_release_flag(test: ast.expr) -> str:
    inner = test.operand if isinstance(test, ast.UnaryOp) else test
    name = path_of(inner.func if isinstance(inner, ast.Call) else inner) or ""
    return name if _RELEASE_FLAG.search(name.rpartition(".")[2]) else ""


def _only_keeps_up(node: ast.If) -> bool:
    """`if hasattr(x, "count"): x.count = n` loses nothing where there is no count."""
    only = node.body[0]
    target = only.targets[0] if isinstance(only, ast.Assign) else getattr(only, "target", None)
    return len(node.body) == 1 and isinstance(target, ast.Attribute) and not target.attr.endswith("_cache")


def _loop(scope: Scope, node: ast.For | ast.AsyncFor | ast.While) -> None:
    names, reach = scope.names, scope.reach
    # The body may change a constant before its next turn.
    for inner in (found for found in ast.walk(node) if isinstance(found, ast.Name)) if _has_constants(scope) else ():
        if isinstance(inner.ctx, ast.Store) and isinstance(names.get(inner.id), Const):
            names[inner.id] = None
    if isinstance(node, ast.While):
        start = branches(scope, node.test)[0]
    else:
        uses_each = not any(isinstance(line, ast.If) for line in node.body)
        assign(
            scope,
            node.target,
            element(scope, node.iter, settled(evaluate(scope, node.iter), reach), uses_each=uses_each),
        )
        start = Branch(reach)
    end = _run(scope, start, names, node.body)
    # A cache that one turn gets is there at the top of the next.
    caches = {name: value for name, value in end.names.items() if is_cache(value) or value is Plain.PAIRS}
    gained = {name: value for name, value in caches.items() if names.get(name, value) in _UNSET}
    if gained and not scope.is_repeating:
        scope.is_repeating = True
        _run(scope, Branch(start.reach, start.names | gained), names, node.body)
        scope.is_repeating = False
    # Names keep what the body gave them, as a list that it filled does.
    names.update(
        {name: value for name, value in end.names.items() if not isinstance(value, Const) or value == names.get(name)}
    )
    scope.reach, scope.names = reach, names
    walk(scope, node.orelse)
    scope.reach = reach


def _has_constants(scope: Scope) -> bool:
    return any(isinstance(value, Const) for value in scope.names.values())


def _caught(types: ast.expr | None, body: Sequence[ast.stmt]) -> set[str]:
    names = [path_of(name) or "" for name in (types.elts if isinstance(types, ast.Tuple) else [types] if types else [])]
    if not names or {"Exception", "BaseException"} & set(names):
        is_short = len(body) <= _LONGEST_GUARDED and not any(hasattr(line, "body") for line in body)
        return _ERRORS if is_short else {"ImportError"}
    return {error for name in names for error in _KINDS_OF.get(name, {name})}


def _is_idle(body: Sequence[ast.stmt]) -> bool:
    def tells(line: ast.stmt) -> bool:
        call = getattr(line, "value", None) if isinstance(line, ast.Expr) else None
        return isinstance(call, ast.Call) and bool(_ONLY_TELLS.fullmatch(path_of(call.func) or ""))

    return all(isinstance(line, (ast.Pass, ast.Continue)) or tells(line) for line in body)


def _guarded(scope: Scope, handlers: list[Handler], body: Sequence[ast.stmt]) -> Branch:
    scope.handlers += reversed(handlers)
    end = _run(scope, Branch(scope.reach), scope.names, body)
    del scope.handlers[len(scope.handlers) - len(handlers) :]
    return end


def _try(scope: Scope, node: ast.Try) -> None:
    names, reach = scope.names, scope.reach
    leaves = isinstance(node.body[-1], ast.Return)  # Then what follows the `try` is the fallback.
    handlers = [
        Handler(
            set() if isinstance(clause.body[-1], ast.Raise) else _caught(clause.type, node.body),
            _is_idle(clause.body) and not leaves,
        )
        for clause in node.handlers
    ]
    end = _guarded(scope, handlers, node.body)
    ends = [_run(scope, Branch(end.reach), end.names, node.orelse)]
    is_about_releases = any(handler.failed for handler in handlers)
    for clause, handler in zip(node.handlers, handlers, strict=True):
        only_stock = all(
            isinstance(line, ast.ImportFrom) and (line.module or "").startswith("transformers") for line in node.body
        )
        is_dead = only_stock and any(
            end.names.get(alias.asname or alias.name) != names.get(alias.asname or alias.name)
            for alias in getattr(node.body[0], "names", ())
        )
        start = handler.failed if is_about_releases or is_dead else reach
        ends.append(_run(scope, Branch(start, {clause.name: None} if clause.name else {}), names, clause.body))
    _join(scope, names, ends)
    left, scope.reach = scope.reach, reach
    walk(scope, node.finalbody)
    scope.reach &= left


def _with(scope: Scope, node: ast.With | ast.AsyncWith) -> None:
    handlers = []
    for item in node.items:
        manager = item.context_expr
        evaluate(scope, manager)
        name = (path_of(manager.func) or "").rpartition(".")[2] if isinstance(manager, ast.Call) else ""
        if name in ("suppress", "raises", "assertRaises") and isinstance(manager, ast.Call):
            handlers.append(Handler(_caught(ast.Tuple(manager.args), node.body), is_idle=name == "suppress"))
        if item.optional_vars:
            assign(scope, item.optional_vars, None)
    if handlers:
        names, reach = scope.names, scope.reach
        _join(scope, names, [_guarded(scope, handlers, node.body)])
        scope.reach = reach
    else:
        walk(scope, node.body)


def _match(scope: Scope, node: ast.Match) -> None:
    names, reach = scope.names, scope.reach
    evaluate(scope, node.subject)
    _join(
        scope,
        names,
        [Branch(reach, dict(names)), *(_run(scope, Branch(reach), names, case.body) for case in node.cases)],
    )


def _assign(scope: Scope, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value:
        value = evaluate(scope, node.value)
        if isinstance(node, ast.AnnAssign) and value is None:
            value = annotation(scope, node.annotation)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(scope, target, value)


def _augment(scope: Scope, node: ast.AugAssign) -> None:
    check_added_mask(scope, node, node.op, node.value)
    value = joined(evaluate(scope, node.target), evaluate(scope, node.value))
    if isinstance(node.target, ast.Name):
        scope.names[node.target.id] = value


def _leave(scope: Scope, node: ast.Return | ast.Raise | ast.Continue | ast.Break) -> None:
    if isinstance(node, ast.Return) and node.value:
        value = evaluate(scope, node.value)
        scope.returns += [(node, mask, case) for mask, case in cases(value, scope.reach)]
    else:
        _other(scope, node)
    scope.reach = 0


def _assert(scope: Scope, node: ast.Assert) -> None:
    true = branches(scope, node.test)[0]
    scope.names.update(true.names)
    scope.reach = true.reach or scope.reach


def walk_deferred(scope: Scope) -> None:
    """Walk the functions of a module, now that all of its names are known."""
    while scope.file.deferred:
        walk_function(*scope.file.deferred.popleft(), walk)


_WALKERS: dict[type, Callable[[Scope, Any], object]] = {
    ast.Expr: lambda scope, node: evaluate(scope, node.value),
    ast.Import: walk_import,
    ast.ImportFrom: walk_import_from,
    ast.ClassDef: lambda scope, node: define_class(scope, node, walk),
    ast.AugAssign: _augment,
    ast.Assert: _assert,
    ast.Match: _match,
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), define_function),
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assign),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), _loop),
    **dict.fromkeys((ast.Try, getattr(ast, "TryStar", ast.Try)), _try),
    **dict.fromkeys((ast.With, ast.AsyncWith), _with),
    **dict.fromkeys((ast.Return, ast.Raise, ast.Continue, ast.Break), _leave),
}
