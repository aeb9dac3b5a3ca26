"""Tells the kinds of cache and layer apart by their ancestors in transformers.

isinstance would not do: quantized, offloaded, compressed and linear-attention classes all derive from dynamic ones.
"""

from functools import cache as memoize
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache

_SHIMS = __name__.rpartition("._storage.")[0]
ORIGINAL_CLASS = "_kvcompat_original"  # On the subclass that a cache has after an eviction.

# A class is of the first kind whose names cover all of its ancestors.
_CACHES = {
    "dynamic": set(),
    "quantized": {"QuantizedCache", "HQQQuantizedCache", "QuantoQuantizedCache"},
    "static": {"StaticCache", "SlidingWindowCache", "HybridCache"},
    "offloaded": {"OffloadedCache"},
    "encoder-decoder": {"EncoderDecoderCache"},
}
_LAYERS = {
    "custom": set(),
    "dynamic": {"DynamicLayer", "DynamicSlidingWindowLayer"},
    "static": {"StaticLayer", "SlidingWindowLayer", "StaticSlidingWindowLayer", "ChunkedSlidingLayer"},
    "quantized": {
        "DynamicLayer",
        "BaseQuantizedLayer",
        "QuantizedLayer",
        "HQQQuantizedLayer",
        "QuantoQuantizedLayer",
        "Fp8QuantizedLayer",
    },
    "stateless": {"DummyLayer"},
}


def _kind(names: set[str], kinds: dict[str, set[str]]) -> str:
    return next((kind for kind, known in kinds.items() if names <= known), "unknown")


@memoize
def cache_kind(cache_class: type) -> str:
    if getattr(cache_class, "_kvcompat_lists", False):
        return "dynamic"
    names = {base.__name__ for base in cache_class.__mro__ if base.__module__ == Cache.__module__}
    return _kind(names - {"Cache", "DynamicCache"}, _CACHES)


@memoize
def layer_kind(layer_class: type) -> str:
    names = {base.__name__ for base in layer_class.__mro__ if base.__module__.startswith("transformers.")}
    return _kind(names - {"CacheLayerMixin"}, _LAYERS)


def is_users(owner: type) -> bool:
    """Tell a class that neither transformers' cache module nor the shims define."""
    return owner.__module__ != Cache.__module__ and not owner.__module__.startswith(f"{_SHIMS}.")


def original_class(cache: object) -> Any:
    return getattr(type(cache), ORIGINAL_CLASS, type(cache))


def overrides(cache: object, name: str) -> bool:
    return is_users(next((base for base in original_class(cache).__mro__ if name in vars(base)), Cache))


def is_layer_class(kind: type) -> bool:
    """Some layers have names that end in Cache."""
    return any(base.__name__ == "CacheLayerMixin" for base in kind.__mro__)


def is_group(layer: object) -> bool:
    """Tell a layer of a legacy cache. Prefix tuning stacks a layer's keys and values into one tensor."""
    return isinstance(layer, (tuple, list)) or (isinstance(layer, Tensor) and layer.ndim == 5)


def halves(cache: Any) -> tuple[Any, Any] | None:
    """Return None for any other cache."""
    if isinstance(cache, (tuple, list)):
        # A legacy layer has four items. Iterating over a cache gives six from 5.0.
        # https://github.com/huggingface/transformers/pull/41612
        if cache and all(is_group(layer) and len(layer) in (4, 6) for layer in cache):
            return [layer[: len(layer) // 2] for layer in cache], [layer[len(layer) // 2 :] for layer in cache]
        return None
    is_stock = cache_kind(cache.__class__) == "encoder-decoder" and hasattr(cache, "cross_attention_cache")
    if is_stock or hasattr(type(cache), "_kvcompat_halves"):
        return cache.self_attention_cache, cache.cross_attention_cache
    return None
