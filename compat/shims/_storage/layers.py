"""The layout from 4.56: one object for each layer, initialized on first use."""

import inspect
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from torch import Tensor

from .._errors import describe, unsupported
from . import states
from .base import EVICTION_ATTRIBUTE, NO_EVICTION, Eviction, Side, Storage, other_tensors
from .lineage import layer_kind


class LayerStorage(Storage):
    __slots__ = ()

    kind = "dynamic"  # Layers of any other kind keep their index and are refused.
    known_layer_state: tuple[str, ...] = ("keys", "values", "_sliding_window_tensor")

    def slots(self) -> int:
        return len(self.cache.layers)

    def holds_keys(self, layer: int) -> bool:
        layers = self.cache.layers
        return layer >= len(layers) or layer_kind(layers[layer].__class__) == self.kind

    def layer(self, layer: int) -> Any:
        found = self.cache.layers[layer]
        if layer_kind(found.__class__) != self.kind:
            raise unsupported(
                self.cache,
                f"layer {layer} is a {type(found).__name__}, not a {self.kind} attention layer; "
                "`attention_layers` lists those that are",
            )
        return found

    def raw(self, layer: int, side: Side) -> Any:
        return getattr(self.layer(layer), side) if layer < len(self.cache.layers) else None

    def set_raw(self, layer: int, side: Side, tensor: Tensor) -> None:
        setattr(self.ready_layer(layer, tensor), side, tensor)

    def ready_layer(self, layer: int, like: Tensor) -> Any:
        if layer == len(self.cache.layers):
            self._add_layer()
        target = self.cache.layers[layer]
        if target.keys is None:
            self._initialize(target, like)
        return target

    def plain(self, layer: int) -> tuple[Tensor, Tensor] | None:
        try:
            found = self.cache.layers[layer]
            keys, values = found.keys, found.values
            return (
                (keys, values) if keys.ndim == values.ndim == 4 and layer_kind(found.__class__) == self.kind else None
            )
        except (IndexError, AttributeError):
            return None

    def swap(self, layer: int, keys: Tensor, values: Tensor) -> bool:
        target = self.cache.layers[layer]
        target.keys, target.values = keys, values
        return True

    def _can_add_layer(self) -> bool:
        layer_class = self.cache.layer_class_to_replicate
        return layer_class is not None and layer_kind(layer_class) == self.kind

    def _add_layer(self) -> None:
        self.cache.layers.append(self.cache.layer_class_to_replicate())

    def _initialize(self, target: Any, like: Tensor) -> None:
        # It takes the keys on 4.56-4.57, and keys and values from 5.0.
        arguments = len(inspect.signature(target.lazy_initialization).parameters)
        target.lazy_initialization(*[like] * min(arguments, 2))

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:
        layers, tokens = self.cache.layers, tensor.shape[-2]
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
        tokens = getattr(self.layer(layer), "cumulative_length", None)
        return self.stored(layer) if tokens is None else int(tokens)

    def set_counted(self, layer: int, tokens: int) -> None:
        target = self.cache.layers[layer]
        if hasattr(target, "cumulative_length"):
            target.cumulative_length = tokens

    def counter(self) -> int:
        others = [layer for layer in self.cache.layers if layer_kind(layer.__class__) != self.kind]
        counts = [int(layer.get_seq_length()) for layer in others if hasattr(layer, "get_seq_length")]
        if others and not counts and len(others) == self.slots():
            raise unsupported(self.cache, "none of its layers counts tokens")
        return max(counts, default=0)

    def has_records(self) -> bool:
        return any(map(hasattr, self.cache.layers, repeat(EVICTION_ATTRIBUTE)))

    def eviction(self, layer: int) -> Eviction:
        if layer >= len(self.cache.layers):
            return NO_EVICTION
        target = self.cache.layers[layer]
        record = getattr(target, EVICTION_ATTRIBUTE, None)
        # From 5.18 the cache's own reset() empties the layer, and the next update makes a new
        # `device` object. Either shows that the record belongs to an earlier sequence.
        # https://github.com/huggingface/transformers/pull/48809
        if record is None or target.keys is None or record[0] is not getattr(target, "device", None):
            return NO_EVICTION
        return Eviction(*record[1:])

    def set_eviction(self, layer: int, eviction: Eviction) -> None:
        target = self.cache.layers[layer]
        setattr(target, EVICTION_ATTRIBUTE, (getattr(target, "device", None), *eviction))

    def check_whole_cache(self, operation: str) -> None:
        self._check_layers(operation, range(self.slots()))

    def check_other_state(self, operation: str) -> None:
        layers = enumerate(self.cache.layers)
        self._check_layers(operation, [layer for layer, target in layers if not _is_other_state(target)])

    def has_other_state(self) -> bool:
        return any(map(_is_other_state, self.cache.layers))

    def other_batch_size(self) -> int | None:
        return states.batch_size(list(filter(_is_other_state, self.cache.layers)))

    def select_all_rows(self, rows: Tensor, batch: int) -> None:
        super().select_all_rows(rows, batch)
        for target in filter(_is_other_state, self.cache.layers):
            states.with_rows(self.cache, target, rows, batch)

    def _check_layers(self, operation: str, layers: Iterable[int]) -> None:
        for layer in layers:
            if layer_kind(self.cache.layers[layer].__class__) == "stateless":
                continue
            if names := other_tensors(self.layer(layer), self.known_layer_state):
                raise unsupported(self.cache, f"{operation} would leave `{names[0]}` of layer {layer} behind")

    def _layers_when_new(self) -> int:
        return 0 if self._can_add_layer() and not self.has_other_state() else self.slots()

    def clear(self) -> None:
        # The layers' own reset() keeps the length until 5.17, which gives wrong tokens.
        # https://github.com/huggingface/transformers/pull/48809
        del self.cache.layers[self._layers_when_new() :]
        for layer, target in enumerate(self.cache.layers):
            if _is_other_state(target):
                self.cache.layers[layer] = states.emptied(self.cache, target)
            if not self.holds_keys(layer):
                continue
            target.keys = target.values = None
            self.set_counted(layer, 0)
            if hasattr(target, "is_initialized"):
                target.is_initialized = False


def _is_other_state(layer: Any) -> bool:
    """Tell a stock layer of linear or compressed attention. A user's subclass could keep its state in any form."""
    return layer_kind(layer.__class__) == "unknown" and states.is_stock(layer)
