"""Refuses to go on with a cache that drops tokens at a maximum length, as `SinkCache` does.

Until 4.45 each model changed, more than once, which positions and which mask the tokens after that point get.
"""

from typing import Any

from transformers import cache_utils

from .._storage.lineage import overrides

SETTLED_IN = 4, 45
INSTEAD = (
    "Pass one token at a time with `position_ids`, or evict with kvcompat.compress, as in examples/streaming_llm.py."
)


def limit_of(cache: Any) -> int | None:
    """A static cache has a maximum length too, but drops nothing."""
    if isinstance(cache, vars(cache_utils).get("SinkCache", ())):
        return getattr(cache, "window_length", None)
    if not isinstance(cache, cache_utils.Cache) or isinstance(cache, vars(cache_utils).get("StaticCache", ())):
        return None
    limit = cache.get_max_length() if overrides(cache, "get_max_length") else None
    return limit if isinstance(limit, int) and limit > 0 else None


def overflow(cache: Any, tokens: Any, *, has_own_positions: bool) -> str | None:
    """Say why the result of a pass would depend on the release. One token at a given position needs no mask."""
    if tokens is None or (limit := limit_of(cache)) is None or (has_own_positions and tokens.shape[1] == 1):
        return None
    if not (stored := cache.get_seq_length()) or stored + tokens.shape[1] <= limit:
        return None
    return f"it is full at {limit} tokens, and releases before 4.45 differ in how they place further ones"
