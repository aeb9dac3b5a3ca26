"""Finds a replaced attention forward that adds the mask to its scores, which suits eager attention only."""

import ast

from .. import facts, stock
from ..porting.attention import releases_with_sdpa_class
from ..porting.common import before
from ..queries import Code, chain_of
from ..scope import Node, Scope
from ..stock import CHANGES

_MASKS = ("attention_mask", "causal_mask")


def _makes_its_own(code: Code) -> bool:
    if code.has_path("torch.bool") or code.has_name("_attn_implementation|^tri[lu]_?$|make_causal"):
        return True
    values = (value for name in _MASKS for value in code.values_of(name))
    is_rebuilt = any(
        not isinstance(value, (ast.Name, ast.Subscript)) or chain_of(value) not in _MASKS for value in values
    )
    return is_rebuilt or "_attn_implementation" in code.keys or code.tests_for_none("attention_mask", [ast.Is])


def check_added_mask(scope: Scope, node: Node, sign: ast.operator, operand: ast.expr) -> None:
    if scope.attends_for is None or not isinstance(sign, ast.Add):
        return
    while isinstance(operand, ast.Subscript):
        operand = operand.value
    if getattr(operand, "id", "") not in _MASKS or "attention_mask" not in scope.names or _makes_its_own(scope.code):
        return
    change, base = CHANGES["additive-mask"], scope.attends_for
    # While sdpa had a class of its own, the plain class ran only under eager attention.
    with_class = releases_with_sdpa_class(base)
    silent, had_sdpa = change.silent & ~with_class, with_class | ~before(4, 48)
    if scope.ported & had_sdpa:  # It gets the masks that sdpa gave it there.
        return
    symbol = f"{base.name}.forward(attention_mask)"
    scope.report(
        node,
        symbol,
        silent=silent,
        judged=stock.exists(base),
        change=change,
        unless=facts.ASKS_FOR_EAGER,
        edit=scope.adapter if with_class else None,
    )
