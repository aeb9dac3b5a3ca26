"""Finds a test for the old name of a kind of layer, which the configuration has since renamed."""

import ast

from .. import facts
from ..queries import Code
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES


def check(scope: Scope, found: ClassDefinition) -> None:
    if "mamba" not in scope.file.code.keys or "linear_attention" in scope.file.code.strings:
        return
    for node in ast.walk(found.node):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [ast.Constant("mamba")]):
                if Code(left).has_name(r"layer\w*_type") and scope.knows(facts.Configured("layer_types")):
                    scope.report_change(node, "layer_types['mamba']", CHANGES["layer-type-names"])
