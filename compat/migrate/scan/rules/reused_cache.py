"""Finds one cache that is passed again and again. In a loop, only its author knows whether it is meant to grow."""

import ast
import re
from collections import defaultdict
from functools import lru_cache

from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES, HISTORY

_KNOWS_OBJECTS = r"past_key_values=\w*Cache\(|\.crop\(|kvcompat\.view"


def check(scope: Scope, site: Site) -> None:
    change = CHANGES["reused-cache"]
    match site.expression("past_key_values"):
        case ast.Attribute(ast.Name("self"), name) if "prefix" in name and _is_only_read_here(scope, name):
            scope.report_change(site.node, "past_key_values", change)
        case ast.Name(name) if scope.node and _is_passed_in_each_turn(scope.node, site.node, name):
            if not scope.file.has(_KNOWS_OBJECTS):
                releases = HISTORY.timeline.describe(change.silent)
                scope.unresolved_use(
                    site.node, f"on {releases} each call adds to `{name}`; copy it if the calls are apart"
                )


def _is_only_read_here(scope: Scope, name: str) -> bool:
    """Another method has filled it, with a call that began without it."""
    filled = rf"(?m)^(?P<indent> +)(.*\)\n(?P=indent))?self\.{name} = .*\.past_key_values$"
    is_filled_by_a_call = any("(" in found[0] for found in re.finditer(filled, scope.file.text))
    return is_filled_by_a_call and f"self.{name} = " not in scope.text and not scope.file.has(_KNOWS_OBJECTS)


def _is_passed_in_each_turn(function: ast.stmt, call: ast.Call, name: str) -> bool:
    stores, loops = _stores_and_loops(function)
    if len(stores[name]) != 1 or getattr(stores[name][0], "attr", "") != "past_key_values":
        return False
    return id(call) in loops and loops[id(call)] is not loops.get(id(stores[name][0]))


@lru_cache(maxsize=1)
def _stores_and_loops(function: ast.stmt) -> tuple[dict[str, list[ast.expr]], dict[int, ast.AST]]:
    """List what each variable is given, and by `id` the innermost loop around each node."""
    stores: dict[str, list[ast.expr]] = defaultdict(list)
    loops: dict[int, ast.AST] = {}
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            for part in (found for target in node.targets for found in ast.walk(target)):
                stores[getattr(part, "id", "")].append(node.value)
        around = node if isinstance(node, (ast.For, ast.ListComp, ast.GeneratorExp)) else loops.get(id(node))
        if around:
            loops.update(dict.fromkeys(map(id, ast.iter_child_nodes(node)), around))
    return stores, loops
