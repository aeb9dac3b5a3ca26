"""Finds the cache among the arguments of a forward pass."""

from collections.abc import Iterable, Mapping
from typing import Any

from transformers.cache_utils import Cache

# Attention takes `past_key_value` to 4.55, `past_key_values` to 5.23, and then `cache`.
KEYWORDS = ("cache", "past_key_values", "past_key_value")


def find_cache(args: Iterable[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    """Return the cache that a hook's `args` and `kwargs` hold, or None if the call has none."""
    if isinstance(args, Mapping):
        raise TypeError("find_cache takes the positional arguments first: find_cache(args, kwargs)")
    for name in KEYWORDS:
        found = kwargs.get(name) if kwargs else None
        # A legacy tuple is known only by its name: position embeddings are a tuple of tensors too.
        if isinstance(found, Cache) or (name != "cache" and found is not None):
            return found
    return next((found for found in args if isinstance(found, Cache)), None)
