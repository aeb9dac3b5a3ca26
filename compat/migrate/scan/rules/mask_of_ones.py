"""Finds a four-dimensional mask in which 1 means "may attend"."""

import ast

from ..queries import Code, is_constant, string_of
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES


def _has_four_axes(value: Code) -> bool:
    indices = (item.slice.elts for item in value.of(ast.Subscript) if isinstance(item.slice, ast.Tuple))
    shapes = (getattr(call.args[0], "elts", call.args) for call in value.calls("ones") if call.args)
    is_expanded = any(len(index) == 2 and all(is_constant(part, None) for part in index) for index in indices)
    return is_expanded or any(len(shape) == 4 for shape in shapes)


def _makes_a_bias_or_flags(code: Code) -> bool:
    constants = [node.value for node in code.of(ast.Constant)]
    return (
        code.has_name(r"finfo|^inf$|bool|^log$")
        or any(call.args and string_of(call.args[0]).endswith("inf") for call in code.calls("float"))
        or any(isinstance(value, (int, float)) and value >= 10000 for value in constants)
        or any(isinstance(node.op, ast.Sub) and is_constant(node.left, 1, 1.0) for node in code.of(ast.BinOp))
        or any(code.comparisons(ast.Eq, ast.Lt, ast.LtE, ast.Gt, ast.GtE))
    )


def check(scope: Scope, site: Site) -> None:
    given = site.expression("attention_mask")
    values = Code(*scope.code.values_of(given.id)) if isinstance(given, ast.Name) else Code()
    if (
        values.has_path("torch.ones", "torch.ones_like")
        and _has_four_axes(values)
        and not _makes_a_bias_or_flags(scope.code)
    ):
        scope.report_change(site.node, "attention_mask", CHANGES["mask-of-ones"])
