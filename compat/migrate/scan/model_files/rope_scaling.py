"""Finds code that takes any `rope_scaling` for a scaled RoPE."""

import ast

from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES
from .parts import minds_the_release


def check(scope: Scope, found: ClassDefinition) -> None:
    """Old code looks for a kind of scaling only where `rope_scaling` is not None, and now it never is."""
    change = CHANGES["rope-scaling"]
    for node in ast.walk(found.node) if "config" in found.value.used_on_self else ():
        match node:
            case ast.Subscript(ast.Attribute(attr="rope_scaling"), ast.Constant("type"), ast.Load()):
                is_new = scope.file.has("rope_parameters|'rope_type'|'type' in ")
                if not is_new and not minds_the_release(written([found.node])):
                    scope.report(node, "rope_scaling['type']", crashes=~change.works, change=change)
