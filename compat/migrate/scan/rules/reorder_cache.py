"""Finds a model's own `_reorder_cache` that takes the cache for a tuple."""

import ast
import re

from ..queries import Code
from ..scope import Scope
from ..stock import CHANGES


def is_for_tuples(scope: Scope) -> bool:
    if not scope.owner or scope.role != "_reorder_cache":
        return False
    knows_objects = scope.code.calls("isinstance", "hasattr", "reorder_cache", "_reorder_cache")
    return not knows_objects and "layers" not in scope.code.attributes


def check(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef, parameter: str) -> None:
    if not re.search("past|cache|kv", parameter) or scope.file.code.mentions("_supports_default_dynamic_cache"):
        return
    loops = (loop.iter for loop in ast.walk(node) if isinstance(loop, (ast.For, ast.comprehension)))
    uses = [use for use in loops if parameter in Code(use).names]
    for place in [node, *uses] if uses else ():
        scope.report_change(place, "_reorder_cache", CHANGES["reorder-cache"], condition="under beam search")
