"""Finds a configuration that relies on embeddings being tied by default."""

import ast

from .. import facts
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES
from .parts import method


def check(scope: Scope, found: ClassDefinition) -> None:
    is_config = any(ast.unparse(base).lower().endswith("pretrainedconfig") for base in found.node.bases)
    constructor = method(found, "__init__") if is_config else None
    if (
        constructor
        and "tie_word_embeddings" not in written([found.node])
        and scope.knows(facts.TiesWeights(found.value.name))
    ):
        scope.report_change(constructor, f"{found.value.name}.tie_word_embeddings", CHANGES["tied-by-default"])
