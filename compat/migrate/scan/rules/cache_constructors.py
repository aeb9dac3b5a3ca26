"""Finds the arguments of a cache's constructor that have changed their meaning."""

import ast
import re

from ...changes.entries import Change
from ...history.signatures import Call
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
    return not isinstance(site.first, Const) and not re.search(
        r"(?i)config|num_|n_layer", ast.unparse(site.node.args[0])
    )


def _gives_batch_size(site: Site) -> bool:
    count, names = site.shape.positional, ast.unparse(ast.Tuple(site.node.args[1:3]))
    is_new_form = re.search(r"True|False|offload", names)
    return (count > 2 and not is_new_form) or (count == 2 and "max_cache_len" in site.keywords)
