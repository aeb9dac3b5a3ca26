"""Finds a method that counts on a mask from `generate`, which passes None where there is no padding."""

import ast

from ..queries import Code, chain_of, is_constant, last_name
from ..scope import Scope
from ..stock import CHANGES

_OF_AN_ENCODER = ("decoder_input_ids", "encoder_outputs")  # Such a model still gets its mask.


def _is_ready_for_none(code: Code) -> bool:
    tests = (call for call in code.calls("isinstance", "is_tensor") if call.args)
    values = (
        Code(value)
        for value in code.values_of("attention_mask")
        if not chain_of(value).partition(".")[0].endswith("kwargs")
    )
    sides = (left for left, right in code.comparisons(ast.Is, ast.IsNot, ast.Eq, ast.NotEq) if is_constant(right, None))
    return (
        any(word.endswith("attention_mask") for side in sides for word in Code(side).words)
        or any(last_name(call.args[0]) == "attention_mask" for call in tests)
        or any(not any("attention_mask" in word for word in value.words) for value in values)
    )


def check(scope: Scope, node: ast.stmt) -> None:
    if _is_ready_for_none(scope.code) or scope.code.mentions(*_OF_AN_ENCODER):
        return
    uses = [use for use in ast.walk(node) if isinstance(use, (ast.Attribute, ast.Subscript))]
    uses = [use for use in uses if getattr(use.value, "id", "") == "attention_mask"]
    if scope.role == "forward":  # Other uses may be for the loss.
        uses = [use for use in uses if getattr(use, "attr", "") in ("shape", "size")]
    if first := min(uses, key=lambda use: use.lineno, default=None):
        scope.report_change(
            first, "attention_mask", CHANGES["generate-mask"], condition="if no row is padded", edit=scope.adapter
        )
