"""Finds a `prepare_inputs_for_generation` that cuts `position_ids` to the new tokens only if it made them itself."""

import ast
from types import EllipsisType

from ..queries import Code, is_constant, last_name
from ..scope import Scope
from ..stock import CHANGES


def _count_cuts(code: Code) -> int:
    """Count the assignments such as `position_ids = position_ids[:, -1:]`."""
    values = (Code(value) for target, value in code.assignments if last_name(target).endswith("position_ids"))
    return sum(any(map(_keeps_every_row, value.of(ast.Subscript))) for value in values)


def _keeps_every_row(node: ast.Subscript) -> bool:
    match node.slice:
        case ast.Tuple([ast.Slice(None, None) | ast.Constant(EllipsisType()), _, *_]):
            return True
    return False


def check(scope: Scope, node: ast.stmt) -> None:
    code = scope.code
    is_read = any(call.args and is_constant(call.args[0], "position_ids") for call in code.calls("get", "pop"))
    is_given = is_read or any(parameter.arg == "position_ids" for parameter in code.of(ast.arg))
    if not is_given or any(is_constant(value, None) for value in code.values_of("position_ids")):
        return
    for branch in code.of(ast.If):
        is_for_none = Code(branch.test).tests_for_none("position_ids", [ast.Is])
        if is_for_none and 0 < _count_cuts(Code(*branch.body)) == _count_cuts(code):
            change, scope.statement = CHANGES["generate-positions"], branch
            # 5.2 passes them too, but already cut.
            scope.report(
                branch,
                "position_ids",
                silent=change.silent & CHANGES["own-loop"].silent,
                change=change,
                edit=scope.adapter,
            )
