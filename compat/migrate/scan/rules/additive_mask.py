"""Finds a replaced attention forward that adds the mask to its scores, which suits eager attention only."""

import ast
import re

from ...history.api import union
from .. import facts, stock
from ..scope import Node, Scope
from ..stock import CHANGES, HISTORY

_MAKES_ITS_OWN = re.compile(r"torch\.bool|_attn_implementation|attention_mask is None|\.tri[lu]_?\(|make_causal")
_REBUILDS_IT = re.compile(r"(?m)^ +(attention|causal)_mask = (?!(attention|causal)_mask(\[|$))")


def check_added_mask(scope: Scope, node: Node, sign: ast.operator, operand: ast.expr) -> None:
    if scope.attends_for is None or not isinstance(sign, ast.Add):
        return
    while isinstance(operand, ast.Subscript):
        operand = operand.value
    if getattr(operand, "id", "") not in ("attention_mask", "causal_mask") or _MAKES_ITS_OWN.search(scope.text):
        return
    if _REBUILDS_IT.search(scope.text) or "attention_mask" not in scope.names:
        return
    change, base = CHANGES["additive-mask"], scope.attends_for
    # While sdpa had a class of its own, the plain class ran only under eager attention.
    silent = change.silent & ~union(HISTORY.forms(base.module, base.name.replace("Attention", "SdpaAttention")))
    symbol = f"{base.name}.forward(attention_mask)"
    scope.report(node, symbol, silent=silent, judged=stock.exists(base), change=change, unless=facts.ASKS_FOR_EAGER)
