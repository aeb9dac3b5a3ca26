"""The layout from 4.56: one object for each layer, initialized on first use."""

import inspect
from functools import cache
from typing import Any

from torch import Tensor

from ._errors import describe, unsupported
from ._storage import EVICTION_ATTRIBUTE, NO_EVICTION, Eviction, Side, Storage, filled, other_tensors

_DYNAMIC_LINEAGE = {"CacheLayerMixin", "DynamicLayer", "DynamicSlidingWindowLayer"}


@cache
def _is_dynamic(layer_class: type) -> bool:
    # Quantized, compressed and linear-attention layers also derive from DynamicLayer, so any
    # other ancestor from transformers means that `keys` is not the whole story.
    stock = {base.__name__ for base in layer_class.__mro__ if base.__module__.startswith("transformers.")}
    return "DynamicLayer" in stock and stock <= _DYNAMIC_LINEAGE


class LayerStorage(Storage):
    __slots__ = ()

    def slots(self) -> int:
        return len(self.cache.layers)

    def holds_keys(self, layer: int) -> bool:
        layers = self.cache.layers
        return layer >= len(layers) or _is_dynamic(layers[layer].__class__)

    def _dynamic_layer(self, layer: int) -> Any:
        found = self.cache.layers[layer]
        if not _is_dynamic(found.__class__):
            raise unsupported(self.cache, f"layer {layer} is a {type(found).__name__}, not a dynamic attention layer")
        return found

    def get(self, layer: int, side: Side) -> Tensor | None:
        if layer >= len(self.cache.layers):
            return None
        return filled(getattr(self._dynamic_layer(layer), side))

    def put(self, layer: int, side: Side, tensor: Tensor) -> None:
        if layer == len(self.cache.layers):
            self._add_layer()
        target = self.cache.layers[layer]
        if target.keys is None:
            self._initialize(target, tensor)
        setattr(target, side, tensor)

    def _can_add_layer(self) -> bool:
        layer_class = self.cache.layer_class_to_replicate
        return layer_class is not None and _is_dynamic(layer_class)

    def _add_layer(self) -> None:
        self.cache.layers.append(self.cache.layer_class_to_replicate())

    def _initialize(self, target: Any, like: Tensor) -> None:
        # It takes the keys on 4.56-4.57, and keys and values from 5.0.
        arguments = len(inspect.signature(target.lazy_initialization).parameters)
        target.lazy_initialization(*[like] * min(arguments, 2))

    def check_fits(self, layer: int, tokens: int, side: Side) -> None:
        layers = self.cache.layers
        if layer >= len(layers):
            if not self._can_add_layer():
                raise IndexError(
                    f"{describe(self.cache)} was built for {len(layers)} layers; there is no layer {layer}"
                )
            return
        window = self.window(layer)
        if window is None or tokens < window:
            return
        # A layer that records its past, for a rollback, does hold more than its window.
        if (old := self.get(layer, side)) is None or tokens != old.shape[-2]:
            raise ValueError(
                f"{describe(self.cache)}: layer {layer} has a sliding window of {window} "
                f"and holds at most {window - 1} tokens, not {tokens}"
            )

    def window(self, layer: int) -> int | None:
        return getattr(self.cache.layers[layer], "sliding_window", None)

    def counted(self, layer: int) -> int:
        if layer >= len(self.cache.layers):
            return 0
        # A sliding layer counts the tokens that have slid out of it too.
        tokens = getattr(self._dynamic_layer(layer), "cumulative_length", None)
        return self.stored(layer) if tokens is None else int(tokens)

    def set_counted(self, layer: int, tokens: int) -> None:
        target = self.cache.layers[layer]
        if hasattr(target, "cumulative_length"):
            target.cumulative_length = tokens

    def counter(self) -> int:
        others = [layer for layer in self.cache.layers if not _is_dynamic(layer.__class__)]
        counts = [int(layer.get_seq_length()) for layer in others if hasattr(layer, "get_seq_length")]
        if others and not counts and len(others) == self.slots():
            raise unsupported(self.cache, "none of its layers counts tokens")
        return max(counts, default=0)

    def eviction(self, layer: int) -> Eviction:
        if layer >= len(self.cache.layers):
            return NO_EVICTION
        target = self.cache.layers[layer]
        record = getattr(target, EVICTION_ATTRIBUTE, None)
        # From 5.18 the cache's own reset() empties the layer, and the next update makes a new
        # `device` object. Either shows that the record belongs to an earlier sequence.
        if record is None or target.keys is None or record[0] is not getattr(target, "device", None):
            return NO_EVICTION
        return Eviction(*record[1:])

    def set_eviction(self, layer: int, eviction: Eviction) -> None:
        target = self.cache.layers[layer]
        setattr(target, EVICTION_ATTRIBUTE, (getattr(target, "device", None), *eviction))

    def check_whole_cache(self, operation: str) -> None:
        for layer in range(self.slots()):
            target = self._dynamic_layer(layer)
            if names := other_tensors(target, known=("keys", "values", "_sliding_window_tensor")):
                raise unsupported(self.cache, f"{operation} would leave `{names[0]}` of layer {layer} behind")

    def _layers_when_new(self) -> int:
        return 0 if self._can_add_layer() else self.slots()

    def clear(self) -> None:
        # The layers' own reset() keeps the length until 5.17, which gives wrong tokens.
        del self.cache.layers[self._layers_when_new() :]
        for layer, target in enumerate(self.cache.layers):
            target.keys = target.values = None
            self.set_counted(layer, 0)
            if hasattr(target, "is_initialized"):
                target.is_initialized = False
