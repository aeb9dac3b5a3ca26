"""Finds the old way to call a tokenizer."""

import ast

from .. import facts
from ..scope import Scope
from ..stock import CHANGES

NAMES = ("encode_plus", "batch_encode_plus")


def check(scope: Scope, node: ast.Attribute) -> None:
    if scope.knows(facts.USES_TRANSFORMERS) and node.attr not in scope.code.keys:
        change, unless = CHANGES["encode-plus"], facts.Defined(node.attr)
        scope.report_change(node, f"tokenizer.{node.attr}", change, "AttributeError", unless=unless)
