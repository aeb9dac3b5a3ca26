"""Finds a lookup of plain RoPE in `ROPE_INIT_FUNCTIONS`."""

import ast
from typing import TypeGuard

from ...history.timeline import after_first
from ..queries import Code, chain_of, is_constant
from ..scope import ClassDefinition, Scope
from ..stock import ALL, CHANGES
from .parts import minds_the_release

_TABLE = "ROPE_INIT_FUNCTIONS"


def _is_stock_table(code: Code) -> bool:
    imports = (node for node in code.of(ast.ImportFrom) if (node.module or "").startswith("transformers"))
    is_changed = any(chain_of(target) == _TABLE for target, _ in code.assignments)
    is_changed = is_changed or bool({"setdefault", "update"} & set(code.methods_called_on(_TABLE)))
    return any(alias.name == _TABLE for node in imports for alias in node.names) and not is_changed


def check(scope: Scope, found: ClassDefinition) -> None:
    if _TABLE not in scope.file.names or not _is_stock_table(scope.file.code):
        return
    if "default" not in (code := Code(found.node)).strings or minds_the_release(code):
        return
    # New code takes plain RoPE out before it looks in the table.
    is_taken_out = any(is_constant(right, "default") for _, right in code.comparisons(ast.Eq, ast.NotEq))
    if is_taken_out or any(chain_of(right).startswith(_TABLE) for _, right in code.comparisons(ast.In, ast.NotIn)):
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
