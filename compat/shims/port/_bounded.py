"""Finds a pass that overfills a cache which drops tokens at a maximum length, as `SinkCache` does.

Before 4.43 the models changed, more than once, which positions and which mask the tokens after that point get.
"""

from contextlib import suppress
from typing import Any

from transformers import cache_utils

from .._storage.lineage import overrides

SETTLED_IN = 4, 43
INSTEAD = "Pass one token at a time with `position_ids`, or evict with kvcompat.compress."


def may_have_a_limit(cache: Any) -> bool:
    """A static cache has a maximum length too, but drops nothing."""
    if not isinstance(cache, cache_utils.Cache) or isinstance(cache, vars(cache_utils).get("StaticCache", ())):
        return False
    return _is_a_sink(cache) or overrides(cache, "get_max_length")


def _is_a_sink(cache: Any) -> bool:
    return isinstance(cache, vars(cache_utils).get("SinkCache", ()))


def _limit_of(cache: Any) -> int:
    with suppress(Exception):  # Only generate used to ask, so a cache for a loop of one's own may not answer.
        return int(cache.window_length if _is_a_sink(cache) else cache.get_max_length())
    return 0


def overflow(cache: Any, tokens: Any, inputs: dict[str, Any], *, has_own_helper: bool | None = None) -> str | None:
    """Say why a pass's result would depend on the release. `has_own_helper` is None outside `generate`."""
    if tokens is None or not may_have_a_limit(cache) or (limit := _limit_of(cache)) <= 0:
        return None
    if not (stored := cache.get_seq_length()) or stored + tokens.shape[1] <= limit:
        return None
    # An old `prepare_inputs_for_generation` cuts the mask to the limit. One that only calls the stock one does not.
    is_cut = (mask := inputs.get("attention_mask")) is not None and mask.shape[-1] <= limit
    is_placed = inputs.get("position_ids") is not None and (has_own_helper is None or (has_own_helper and is_cut))
    if is_placed and tokens.shape[1] == 1:  # One token attends to all that is stored, on any release.
        return None
    return f"it is full at {limit} tokens, and releases before 4.43 differ in how they place further ones"
