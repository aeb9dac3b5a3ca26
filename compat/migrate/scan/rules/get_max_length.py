"""Finds code that expects None from a dynamic cache's `get_max_length` or `get_max_cache_shape`."""

import ast

from ..edits import Rewrite
from ..queries import is_call_of, is_constant, last_name
from ..scope import Scope
from ..sites import Site
from ..stock import CACHE, CHANGES
from ..values import Instance, Stock


def check(scope: Scope, site: Site, owner: Instance, base: Stock, name: str) -> None:
    if _expects_none(scope, site, name):
        change = CHANGES[name.replace("_", "-")]
        symbol = f"{'Cache' if owner.of == CACHE else base.name}.{name}"
        scope.report(site.node.func, symbol, silent=change.silent, change=change, about=owner, edit=Rewrite.CACHE)


def _expects_none(scope: Scope, site: Site, name: str) -> bool:
    """Old code tests the limit for None. New code knows of -1, and a wrapper only hands it on."""
    if site.arguments or site.keywords or getattr(scope.node, "name", "").startswith("get_max_"):
        return False
    variables = {last_name(target) for target, value in scope.code.assignments if is_call_of(value, name)} - {""}

    def compared_with(*signs: type) -> list[ast.expr]:
        pairs = scope.code.comparisons(*signs)
        return [right for left, right in pairs if is_call_of(left, name) or last_name(left) in variables]

    bounds = (getattr(bound, "operand", bound) for bound in compared_with(ast.Lt, ast.LtE, ast.Gt, ast.GtE))
    if (
        any(isinstance(value, ast.UnaryOp) for value in compared_with(ast.Eq, ast.NotEq))
        or any(is_constant(bound, 0, 1) for bound in bounds)
        or compared_with(ast.In, ast.NotIn)
    ):
        return False
    return name == "get_max_length" or any(is_constant(value, None) for value in compared_with(ast.Is, ast.IsNot))
