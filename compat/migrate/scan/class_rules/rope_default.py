"""Finds a lookup of plain RoPE in `ROPE_INIT_FUNCTIONS`."""

import ast
import re
from typing import TypeGuard

from ...history.timeline import after_first
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import ALL, CHANGES
from .parts import minds_the_release

_IMPORTED = r"from transformers\S* import .*ROPE_INIT_FUNCTIONS"


def check(scope: Scope, found: ClassDefinition) -> None:
    if "ROPE_INIT_FUNCTIONS" not in scope.file.names or not scope.file.has(_IMPORTED):
        return
    if "'default'" not in (text := written([found.node])) or minds_the_release(text):
        return
    # New code takes plain RoPE out before it looks in the table.
    if re.search(r"[=!]= 'default'|in ROPE_INIT_FUNCTIONS", text) or scope.file.has(
        r"ROPE_INIT_FUNCTIONS(\S* = |\.(setdefault|update))"
    ):
        return
    change = CHANGES["rope-default"]
    judged = ALL & after_first(change.works)
    for node in filter(_may_look_up_default, ast.walk(found.node)):
        scope.report(node, "ROPE_INIT_FUNCTIONS['default']", crashes=~change.works, judged=judged, change=change)


def _may_look_up_default(node: ast.AST) -> TypeGuard[ast.Subscript]:
    match node:
        case ast.Subscript(ast.Name("ROPE_INIT_FUNCTIONS"), key):
            return not isinstance(key, ast.Constant) or key.value == "default"
    return False
