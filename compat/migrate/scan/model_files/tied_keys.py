"""Finds a `_tied_weights_keys` that is a list."""

import ast
import re

from ..scope import ClassDefinition, Scope
from ..stock import CHANGES
from .parts import is_model
from .tied_by_default import TIES_WEIGHTS


def check(scope: Scope, found: ClassDefinition) -> None:
    for node in found.node.body if is_model(found.value) else ():
        match node:
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.List([_, *_]) | ast.Tuple([_, *_])):
                _note_configurations(scope)
                if not scope.file.has(r"_tied_weights_keys = \{"):  # It may be for the newer releases.
                    scope.report_change(node, f"{found.value.name}._tied_weights_keys", CHANGES["tied-keys"])
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.Dict([_, *_])):
                _note_configurations(scope)


def _note_configurations(scope: Scope) -> None:
    for name in re.findall(r"(?m)^    (?:config_class = |config: )(\w+)$", scope.file.text):
        scope.learn((TIES_WEIGHTS, name))
