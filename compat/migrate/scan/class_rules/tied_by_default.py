"""Finds a configuration that relies on embeddings being tied by default."""

from .. import facts
from ..queries import Code, chain_of
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES
from .parts import method


def check(scope: Scope, found: ClassDefinition) -> None:
    is_config = any(chain_of(base).lower().endswith("pretrainedconfig") for base in found.node.bases)
    constructor = method(found, "__init__") if is_config else None
    if (
        constructor
        and not Code(found.node).mentions("tie_word_embeddings")
        and scope.knows(facts.TiesWeights(found.value.name))
    ):
        scope.report_change(constructor, f"{found.value.name}.tie_word_embeddings", CHANGES["tied-by-default"])
