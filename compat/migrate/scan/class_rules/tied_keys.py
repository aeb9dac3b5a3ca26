"""Finds a `_tied_weights_keys` that is a list."""

import ast
import re

from .. import facts
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES, is_model


def check(scope: Scope, found: ClassDefinition) -> None:
    for node in found.node.body if is_model(found.value) else ():
        match node:
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.List([_, *_]) | ast.Tuple([_, *_])):
                _note_configuration(scope, found)
                if not scope.file.has(r"_tied_weights_keys = \{"):  # It may be for the newer releases.
                    scope.report_change(node, f"{found.value.name}._tied_weights_keys", CHANGES["tied-keys"])
            case ast.Assign([ast.Name("_tied_weights_keys")], ast.Dict([_, *_])):
                _note_configuration(scope, found)


def _note_configuration(scope: Scope, found: ClassDefinition) -> None:
    """The nearest class that names one decides."""
    for node in (other.node for kind in found.value.lineage for other in scope.file.classes if other.value == kind):
        if named := re.search(r"(?m)^    (?:config_class = |config: )(\w+)$", written([node])):
            scope.learn(facts.TiesWeights(named[1]))
            return
