"""Splits an encoder-decoder cache into its self-attention and cross-attention halves."""

from typing import Any

from ._lineage import cache_kind


def halves(cache: Any) -> tuple[Any, Any] | None:
    """Return None for any other cache."""
    if isinstance(cache, (tuple, list)):
        # A legacy layer has four items. Iterating over a cache gives six from 5.0.
        if cache and all(isinstance(layer, (tuple, list)) and len(layer) in (4, 6) for layer in cache):
            return [layer[: len(layer) // 2] for layer in cache], [layer[len(layer) // 2 :] for layer in cache]
        return None
    if cache_kind(cache.__class__) == "encoder-decoder" and hasattr(cache, "cross_attention_cache"):
        return cache.self_attention_cache, cache.cross_attention_cache
    return None
