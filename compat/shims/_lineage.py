"""Tells the kinds of cache and layer apart by their ancestors in transformers.

isinstance would not do: quantized, offloaded, compressed and linear-attention classes all derive from dynamic ones.
"""

from functools import cache as memoize

from transformers.cache_utils import Cache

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
    return owner.__module__ != Cache.__module__ and not owner.__module__.startswith(f"{__package__}.")


def overrides(cache: object, name: str) -> bool:
    return is_users(next((base for base in type(cache).__mro__ if name in vars(base)), Cache))
