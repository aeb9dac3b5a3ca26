"""Finds one cache that is passed again and again. In a loop, only its author knows whether it is meant to grow."""

import ast
from collections import defaultdict
from functools import lru_cache

from ..edits import Rewrite
from ..queries import Code, last_name
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES, HISTORY


def _knows_objects(code: Code) -> bool:
    given = (keyword.value for keyword in code.of(ast.keyword) if keyword.arg == "past_key_values")
    makes_one = any(isinstance(value, ast.Call) and last_name(value.func).endswith("Cache") for value in given)
    return makes_one or bool(code.calls("crop")) or code.has_path("kvcompat.view")


def check(scope: Scope, site: Site) -> None:
    change = CHANGES["reused-cache"]
    match site.expression("past_key_values"):
        case ast.Attribute(ast.Name("self"), name) if "prefix" in name and _is_only_read_here(scope, name):
            scope.report_change(site.node, "past_key_values", change, edit=Rewrite.CALL)
        case ast.Name(name) if scope.node and _is_passed_in_each_turn(scope.node, site.node, name):
            if not _knows_objects(scope.file.code):
                releases = HISTORY.timeline.describe(change.silent)
                scope.unresolved_use(
                    site.node, f"on {releases} each call adds to `{name}`; copy it if the calls are apart"
                )


def _is_only_read_here(scope: Scope, name: str) -> bool:
    """Another method has filled it, with a call that began without it."""
    file, path = scope.file.code, f"self.{name}"
    results = {last_name(target) for target, value in file.assignments if isinstance(value, ast.Call)}
    outputs = (
        value.value
        for value in file.values_of(path)
        if isinstance(value, ast.Attribute) and value.attr == "past_key_values"
    )
    is_filled_by_a_call = any(isinstance(output, ast.Call) or last_name(output) in results for output in outputs)
    return is_filled_by_a_call and not scope.code.values_of(path) and not _knows_objects(file)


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
