"""From 4.56 a cache that was made from a configuration drops what leaves a window.

Older masks cover every token. Only a model that was written for HybridCache expects windows, in some of its layers.
"""

import math
from typing import Any
from weakref import WeakKeyDictionary

from transformers import PreTrainedModel, cache_utils

from ..._storage.lineage import layer_kind
from ...port._refusals import refusal
from ...port._static import ROOM
from .._inspection.callers import words
from .._inspection.written_for import MASK_BUILDERS, note_repair, written_for

_windows: WeakKeyDictionary[Any, dict[int, int]] = WeakKeyDictionary()
_stock_masks: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def expects_a_hybrid_cache(model: Any) -> bool:
    record, is_asked = written_for(type(model)), vars(model.config).get("cache_implementation") == "hybrid"
    can_be_made = hasattr(cache_utils, "DynamicSlidingWindowLayer")
    return can_be_made and record.makes_its_own_masks and (record.expects_window_buffers or is_asked)


def buffers_for(model: Any, tokens: int) -> Any:
    """Make the cache for a model that asks for a hybrid one and never tests whether it got it. Others take any."""
    if not expects_a_hybrid_cache(model) or written_for(type(model)).expects_window_buffers:
        return None
    cache = cache_utils.StaticCache(model.config, tokens)
    vars(cache)[ROOM] = tokens
    return cache


def _expected_windows(model: Any) -> dict[int, int]:
    if not expects_a_hybrid_cache(model):
        return {}
    if model not in _windows:
        parts = (vars(part) for part in model.modules() if type(part).__name__.endswith("Attention"))
        _windows[model] = {part["layer_idx"]: part["sliding_window"] for part in parts if part.get("sliding_window")}
    return _windows[model]


def _has_stock_masks(model: Any) -> bool:
    """Its attention may be its own, inside a stock model."""
    if model not in _stock_masks:
        forwards = (type(part).forward for part in model.modules() if isinstance(part, PreTrainedModel))
        _stock_masks[model] = any(not words(forward).isdisjoint(MASK_BUILDERS) for forward in forwards)
    return _stock_masks[model]


def fit_layers(model: Any, cache: Any, tokens: Any) -> None:
    if not written_for(type(model)).makes_its_own_masks or not hasattr(cache_utils, "DynamicSlidingWindowLayer"):
        return
    if not isinstance(cache, cache_utils.Cache) or (layers := vars(cache).get("layers")) is None:
        return
    if _has_stock_masks(model):
        return
    windows = _expected_windows(model)
    # Such a model makes a cache for just its prompt. Its sliding layers would go on, with too short a window.
    if windows and tokens is not None and cache.get_seq_length() + tokens.shape[1] > vars(cache).get(ROOM, math.inf):
        raise refusal(f"This cache has room for {vars(cache)[ROOM]} tokens", "Pass the model a longer HybridCache.")
    if type(cache) is cache_utils.DynamicCache:
        layers += [cache_utils.DynamicLayer() for _ in range(len(layers), max(windows, default=-1) + 1)]
    for index, layer in enumerate(layers):
        if getattr(layer, "is_sliding", False) != (index in windows):
            layers[index] = _layer_for(model, cache, index, windows.get(index))
            note_repair("sliding-layers", type(model))


def _layer_for(model: Any, cache: Any, index: int, window: int | None) -> Any:
    layer, name = cache.layers[index], type(model).__name__
    kind = None if layer.get_seq_length() else layer_kind(layer.__class__)
    if kind == "dynamic":
        return cache_utils.DynamicLayer() if window is None else cache_utils.DynamicSlidingWindowLayer(window)
    if kind == "static" and window is None and ROOM in vars(cache):
        return cache_utils.StaticLayer(vars(cache)[ROOM])
    raise refusal(
        f"{name} makes its own masks, which do not fit the tokens that layer {index} of this cache keeps",
        "Pass it an empty DynamicCache().",
    )
