"""Finds a hand-written loop that counts on `prepare_inputs_for_generation` to leave out the cached tokens."""

from ...history.keywords import CACHE_KEYWORDS
from .. import facts
from ..queries import chain_of
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES, PREPARE
from ..values import NONE, Const

_CONDITION = f"unless the model has its own {PREPARE}"


def check(scope: Scope, site: Site) -> None:
    is_a_wrapper = "prepare_inputs" in getattr(scope.node, "name", "")
    if is_a_wrapper or scope.code.mentions("next_sequence_length"):
        return
    given = [site.keywords[name] for name in CACHE_KEYWORDS if name in site.keywords]
    if site.keywords.get("use_cache") == Const(False) or NONE in given or not (given or "" in site.keywords):
        return
    tokens = getattr(next(iter(site.node.args), None), "id", "input_ids")
    is_growing = any(chain_of(value).startswith("torch.cat") for value in scope.code.values_of(tokens))
    if is_growing or (given and "attention_mask" in site.keywords):
        change, unless = CHANGES["own-loop"], facts.Supplied(PREPARE)
        scope.report_change(site.node, f"{PREPARE}()", change, unless=unless, condition=_CONDITION)
