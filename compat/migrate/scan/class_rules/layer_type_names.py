"""Finds a test for the old name of a kind of layer, which the configuration has since renamed."""

import ast
import re

from .. import facts
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES


def check(scope: Scope, found: ClassDefinition) -> None:
    if not scope.file.has("'mamba'") or scope.file.has("'linear_attention'"):
        return
    for node in ast.walk(found.node):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [ast.Constant("mamba")]):
                if re.search(r"layer\w*_type", ast.unparse(left)) and scope.knows(facts.Configured("layer_types")):
                    scope.report_change(node, "layer_types['mamba']", CHANGES["layer-type-names"])
