"""From 4.56 a cache that was made from a configuration drops what leaves a window.

Older masks cover every token. Only a model that was written for HybridCache expects windows, in some of its layers.
"""

from typing import Any
from weakref import WeakKeyDictionary

from transformers import cache_utils

from ..._storage.lineage import layer_kind
from .._imports.cache_classes import ROOM
from .._mode import refusal
from .._written_for import note_repair, written_for

_windows: WeakKeyDictionary[Any, dict[int, int]] = WeakKeyDictionary()


def _expected_windows(model: Any) -> dict[int, int]:
    if not written_for(type(model)).expects_window_buffers:
        return {}
    if model not in _windows:
        parts = (vars(part) for part in model.modules() if type(part).__name__.endswith("Attention"))
        _windows[model] = {part["layer_idx"]: part["sliding_window"] for part in parts if part.get("sliding_window")}
    return _windows[model]


def fit_layers(model: Any, cache: Any) -> None:
    if not written_for(type(model)).makes_its_own_masks or not hasattr(cache_utils, "DynamicSlidingWindowLayer"):
        return
    if not isinstance(cache, cache_utils.Cache) or (layers := vars(cache).get("layers")) is None:
        return
    windows = _expected_windows(model)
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
