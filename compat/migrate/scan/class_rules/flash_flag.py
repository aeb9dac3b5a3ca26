"""Finds a model that allows FlashAttention-2 only under the flag's old name."""

import ast

from .. import stock
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES, GENERATION, PRETRAINED


def check(scope: Scope, found: ClassDefinition) -> None:
    """One of transformers' own models has the new flag for its subclasses."""
    if set(stock.stock_bases(found.value)) - {GENERATION} != {PRETRAINED} or scope.file.code.mentions(
        "_supports_flash_attn"
    ):
        return
    for node in found.node.body:
        match node:
            case ast.Assign([ast.Name("_supports_flash_attn_2")], ast.Constant(True)):
                change, symbol = CHANGES["flash-flag"], f"{found.value.name}._supports_flash_attn_2"
                scope.report(node, symbol, crashes=~change.works, change=change, condition="if it is asked for")
