"""Finds code that takes any `rope_scaling` for a scaled RoPE."""

import ast

from ..scope import ClassDefinition, Scope
from ..stock import CHANGES


def check(scope: Scope, found: ClassDefinition) -> None:
    """Old code looks for a kind of scaling only where `rope_scaling` is not None, and now it never is."""
    change = CHANGES["rope-scaling"]
    for node in ast.walk(found.node) if "config" in found.value.used_on_self else ():
        match node:
            case ast.Subscript(ast.Attribute(attr="rope_scaling"), ast.Constant("type"), ast.Load()):
                if not scope.file.has("rope_parameters|'rope_type'"):
                    scope.report(node, "rope_scaling['type']", crashes=~change.works, change=change)
