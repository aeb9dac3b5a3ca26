"""Finds a model's forward that tells the prompt from later steps by a `cache_position` that it is no longer given."""

import ast

from ...history.timeline import after_last
from ..scope import Scope
from ..stock import ALL, CHANGES

_CONDITION = "unless it is loaded as remote code"


def check_forward(scope: Scope, node: ast.stmt) -> None:
    if scope.code.values_of("cache_position"):
        return
    change, is_tested = CHANGES["cache-position"], scope.code.tests_for_none("cache_position")
    gone = ALL & after_last(change.works)
    for use in ast.walk(node):
        match use:
            case ast.Subscript(ast.Name("cache_position")):
                crashes, silent = (0, gone) if is_tested else (gone, 0)
                scope.report(use, "cache_position", crashes=crashes, silent=silent, change=change, condition=_CONDITION)
