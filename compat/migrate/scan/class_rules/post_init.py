"""Finds a model that never calls `post_init`."""

from .. import facts, stock
from ..queries import Code
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES, GENERATION, PRETRAINED
from ..values import Class
from .parts import method


def check(scope: Scope, found: ClassDefinition) -> None:
    own, constructor = found.value, method(found, "__init__")
    bases = set(stock.stock_bases(own))
    if constructor is None or "forward" not in own.methods or bases - {GENERATION} != {PRETRAINED}:
        return
    # A model that is only ever a part of another is never loaded.
    looks_whole = own.name.endswith(("LM", "Generation", "HeadModel")) or "lm_head" in own.attributes
    if (
        not (looks_whole or scope.knows(facts.IsLoaded(own.place)))
        or stock.has_unknown_base(own)
        or "from_pretrained" in stock.own_methods(own)
    ):
        return
    if any(isinstance(kind, Class) and "post_init" in kind.used_on_self for kind in own.lineage):
        return
    with_subclasses = [other.node for other in scope.file.classes if own in other.value.lineage]
    if not Code(*with_subclasses).has_name("post_init|all_tied_weights_keys"):
        scope.report_change(constructor, f"{own.name}.post_init", CHANGES["post-init"])
