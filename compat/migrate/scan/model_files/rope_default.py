"""Finds a lookup of plain RoPE in `ROPE_INIT_FUNCTIONS`."""

import ast
import re

from ...timeline import after_first
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES, HISTORY


def check(scope: Scope, found: ClassDefinition) -> None:
    if "ROPE_INIT_FUNCTIONS" not in scope.file.names or "'default'" not in (text := written([found.node])):
        return
    # New code takes plain RoPE out before it looks in the table.
    if re.search(r"[=!]= 'default'|in ROPE_INIT_FUNCTIONS", text) or scope.file.has(r"ROPE_INIT_FUNCTIONS\S* = "):
        return
    change = CHANGES["rope-default"]
    for node in ast.walk(found.node):
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "ROPE_INIT_FUNCTIONS":
            judged = HISTORY.timeline.all & after_first(change.works)
            scope.report(node, "ROPE_INIT_FUNCTIONS['default']", crashes=~change.works, judged=judged, change=change)
