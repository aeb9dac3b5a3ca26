"""Where each layout keeps the packed part of a quantized layer."""

from typing import Any

from torch import Tensor

from .._errors import describe
from .base import SIDES, Side
from .layers import LayerStorage
from .lists import ListStorage
from .processor import ProcessorStorage
from .quantized import QuantizedStorage


class _SharedQuantizer(QuantizedStorage):
    """Up to 4.55 one object packs for all layers, and keeps the results in two lists."""

    __slots__ = ()
    _LISTS: dict[Side, str]

    def _packed_list(self, side: Side) -> list[Any]:
        entries: list[Any] = getattr(self.quantizer(0), self._LISTS[side])
        return entries

    def packed(self, layer: int, side: Side) -> Any:
        entries = self._packed_list(side)
        return entries[layer] if layer < len(entries) else None

    def set_packed(self, layer: int, side: Side, packed: Any) -> None:
        self._packed_list(side)[layer : layer + 1] = [packed]

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:
        if layer > len(self._packed_list(side)):
            raise IndexError(f"{describe(self.cache)} cannot skip layers, and layer {layer - 1} is empty")
        super().check_fits(layer, side, tensor)

    def _prepare(self, layer: int, like: Tensor) -> None:
        # hqq is told one dtype and device beforehand, which fails for bfloat16 and for a split model.
        if self._is_fixed:
            self.quantizer(layer).compute_dtype, self.quantizer(layer).device = like.dtype, like.device

    def clear(self) -> None:
        super().clear()
        for side in SIDES:
            self._packed_list(side).clear()
        self.set_counted(0, 0)


class QuantizedLists(_SharedQuantizer, ListStorage):
    """4.42 to 4.53: `cache._quantized_key_cache`."""

    __slots__ = ()
    _LISTS = {"keys": "_quantized_key_cache", "values": "_quantized_value_cache"}  # noqa: RUF012
    known_state = (*ListStorage.known_state, *_LISTS.values())

    def quantizer(self, layer: int) -> Any:
        return self.cache

    # Here `_seen_tokens` is the length that masks are built from, so it follows the stored tokens.
    def set_counted(self, layer: int, tokens: int) -> None:
        if layer == 0:
            self.cache._seen_tokens = tokens

    def counter(self) -> int:
        return 0

    def set_counter(self, tokens: int) -> None:
        pass


# https://github.com/huggingface/transformers/pull/39106
class QuantizedProcessor(_SharedQuantizer, ProcessorStorage):
    """4.54 and 4.55: `cache.cache_processor._quantized_keys`."""

    __slots__ = ()
    _LISTS = {"keys": "_quantized_keys", "values": "_quantized_values"}  # noqa: RUF012

    def quantizer(self, layer: int) -> Any:
        return self.cache.cache_processor

    def set_counted(self, layer: int, tokens: int) -> None:
        if layer == 0:
            self.cache.cache_processor.erased_length = self._packed_tokens(0, "keys")


# https://github.com/huggingface/transformers/pull/39797
class QuantizedLayers(QuantizedStorage, LayerStorage):
    """From 4.56: `cache.layers[i]._quantized_keys`."""

    __slots__ = ()
    kind = "quantized"
    known_layer_state = ("keys", "values", "_quantized_keys", "_quantized_values", "_pending_beam_idx")

    def quantizer(self, layer: int) -> Any:
        return self.layer(layer) if layer < self.slots() else self.cache.layer_class_to_replicate()

    def packed(self, layer: int, side: Side) -> Any:
        return getattr(self.layer(layer), f"_quantized_{side}", None)

    def set_packed(self, layer: int, side: Side, packed: Any) -> None:
        setattr(self.layer(layer), f"_quantized_{side}", packed)

    def _prepare(self, layer: int, like: Tensor) -> None:
        if self.raw(layer, "keys") is None:
            # An fp8 layer packs whatever it is initialized with.
            self.ready_layer(layer, like.new_zeros(*like.shape[:2], 1, like.shape[3]))
            for side in SIDES:
                self.set_packed(layer, side, None)

    # From 5.19 the layers defer a reorder themselves.
    def _can_defer_rows(self, layer: int) -> bool:
        return hasattr(self.cache.layers[layer], "_pending_beam_idx") or self._is_fixed

    def _rows(self, layer: int) -> Tensor | None:
        rows: Tensor | None = getattr(self.layer(layer), "_pending_beam_idx", None) if layer < self.slots() else None
        return rows

    def _set_rows(self, layer: int, rows: Tensor | None) -> None:
        if self._can_defer_rows(layer):
            self.cache.layers[layer]._pending_beam_idx = rows

    def clear(self) -> None:
        super().clear()
        for layer in filter(self.holds_keys, range(self.slots())):
            for side in SIDES:
                self.set_packed(layer, side, None)
