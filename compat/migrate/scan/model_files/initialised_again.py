"""Finds an `_init_weights` that overwrites loaded weights."""

import ast
import re

from ..scope import ClassDefinition, Scope
from ..stock import CHANGES
from .parts import method, unsaved_buffers


def check(scope: Scope, found: ClassDefinition) -> None:
    """It runs again on a module that has an unsaved buffer, and may then reach the loaded weights inside that."""
    initialiser = method(found, "_init_weights")
    if initialiser is None or len(initialiser.args.args) < 2:
        return
    own_weight = rf"{initialiser.args.args[1].arg}\.\w+\.data"
    for node in ast.walk(initialiser):
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(attr="data") as target, "normal_" | "uniform_")):
                has_buffers = any(any(unsaved_buffers(other)) for other in scope.file.classes)
                if has_buffers and not re.fullmatch(own_weight, ast.unparse(target)):
                    scope.report_change(node, f"{found.value.name}._init_weights", CHANGES["initialised-again"])
