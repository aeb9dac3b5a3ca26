"""Finds an `_init_weights` that overwrites loaded weights."""

import ast
import re
from collections.abc import Iterator

from ..queries import Code, path_of
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES
from .parts import method, unsaved_buffers


def check(scope: Scope, found: ClassDefinition) -> None:
    """It runs again on a module that has an unsaved buffer, and may then reach the loaded weights inside that."""
    initialiser = method(found, "_init_weights")
    if initialiser is None or len(initialiser.args.args) < 2:
        return
    own_weight = rf"{initialiser.args.args[1].arg}\.\w+\.data"
    for node in _for_modules_with_buffers(scope, initialiser):
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(attr="data") as target, "normal_" | "uniform_")):
                if not re.fullmatch(own_weight, path_of(target) or ""):
                    scope.report_change(node, f"{found.value.name}._init_weights", CHANGES["initialised-again"])


def _for_modules_with_buffers(scope: Scope, initialiser: ast.FunctionDef) -> Iterator[ast.AST]:
    """Leave out the branches for the file's classes that have none."""
    has_buffers = {other.value.name: any(unsaved_buffers(other)) for other in scope.file.classes}
    pending: list[ast.AST] = [initialiser] if any(has_buffers.values()) else []
    while pending:
        yield (node := pending.pop())
        tested = Code(node.test).words if isinstance(node, ast.If) else set()
        named = [has_buffers[name] for name in tested if name in has_buffers]
        pending += node.orelse if isinstance(node, ast.If) and named and not any(named) else ast.iter_child_nodes(node)
