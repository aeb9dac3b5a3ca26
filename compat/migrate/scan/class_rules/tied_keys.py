"""Finds a `_tied_weights_keys` that is a list."""

import ast

from .. import facts
from ..queries import last_name
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES, is_model


def check(scope: Scope, found: ClassDefinition) -> None:
    for node in found.node.body if is_model(found.value) else ():
        match node:
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.List([_, *_]) | ast.Tuple([_, *_])):
                _note_configuration(scope, found)
                values = (
                    value for target, value in scope.file.code.assignments if last_name(target) == "_tied_weights_keys"
                )
                if not any(isinstance(value, ast.Dict) for value in values):  # It may be for the newer releases.
                    scope.report_change(node, f"{found.value.name}._tied_weights_keys", CHANGES["tied-keys"])
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.Dict([_, *_])):
                _note_configuration(scope, found)


def _note_configuration(scope: Scope, found: ClassDefinition) -> None:
    """The nearest class that names one decides."""
    for node in (other.node for kind in found.value.lineage for other in scope.file.classes if other.value == kind):
        for line in node.body:
            match line:
                case ast.Assign([ast.Name("config_class")], ast.Name(name)) | ast.AnnAssign(
                    ast.Name("config"), ast.Name(name)
                ):
                    scope.learn(facts.TiesWeights(name))
                    return
