"""Finds the arguments of a cache's constructor that have changed their meaning."""

from ...changes.entries import Change
from ...history.signatures import Call
from ..queries import Code, is_constant
from ..sites import Site
from ..stock import CACHE, CHANGES, DYNAMIC, STATIC
from ..values import Const, Stock


def change_in(site: Site, base: Stock) -> Change | None:
    if base == CACHE and site.shape == Call(0):
        return CHANGES["cache-init"]
    if base == DYNAMIC and site.shape.positional and _looks_like_pairs(site):
        return CHANGES["cache-from-pairs"]
    if base == STATIC and _gives_batch_size(site):
        return CHANGES["static-positional"]
    return None


def _looks_like_pairs(site: Site) -> bool:
    return not isinstance(site.first, Const) and not Code(site.node.args[0]).has_name(r"(?i)config|num_|n_layer")


def _gives_batch_size(site: Site) -> bool:
    count, given = site.shape.positional, site.node.args[1:3]
    is_new_form = any(is_constant(value, True, False) for value in given) or Code(*given).has_name("offload")
    return (count > 2 and not is_new_form) or (count == 2 and "max_cache_len" in site.keywords)
