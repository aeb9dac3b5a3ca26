"""Finds a `prepare_inputs_for_generation` that takes any cache for a filled one."""

import ast

from .. import stock
from ..queries import Code, is_constant, last_name
from ..scope import Scope
from ..stock import ALL, CHANGES, PREPARE
from ..values import Method, Stock


def _keeps_last_token(line: ast.stmt) -> bool:
    if not isinstance(line, ast.Assign) or last_name(line.targets[0]) != "input_ids":
        return False
    for item in Code(line.value).of(ast.Subscript):
        match item:
            case ast.Subscript(ast.Name("input_ids"), ast.Tuple([ast.Slice(None, None), index])):
                first = index.lower if isinstance(index, ast.Slice) else index
                return isinstance(first, ast.UnaryOp) and is_constant(first.operand, 1)
    return False


def check(scope: Scope, node: ast.stmt, role: Method, base: Stock) -> None:
    change = CHANGES["empty-cache"]
    for branch in (found for found in ast.walk(node) if isinstance(found, ast.If)):
        match branch.test:
            case ast.Name("past_key_values") | ast.Compare(
                ast.Name("past_key_values"), [ast.IsNot()], [ast.Constant(None)]
            ):
                if any(map(_keeps_last_token, branch.body)):
                    scope.statement, silent = branch, change.silent & _passes_when_empty(scope, base, branch.test)
                    symbol = f"{base.name}.{PREPARE}"
                    scope.report(branch, symbol, silent=silent, change=change, about=role.owner, edit=scope.adapter)


def _passes_when_empty(scope: Scope, base: Stock, test: ast.expr) -> int:
    """An empty cache is false until it is made with its layers. A model that does not ask gets one only with those."""
    if isinstance(test, ast.Name):
        return ~CHANGES["key-cache"].works
    asks_for_one = stock.kind_of(base) == "lm" or scope.file.code.mentions("_supports_cache_class")
    return ALL if asks_for_one else CHANGES["layers"].works
