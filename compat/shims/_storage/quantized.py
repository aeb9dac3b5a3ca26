"""A quantized layer: a packed part, followed by a residual of recent tokens in full precision."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import describe
from .._validate import check_replaces, check_tensor
from . import quantizers
from .base import OTHER_SIDE, SIDES, Side, Storage, filled


class QuantizedForm(NamedTuple):
    """A layer as it is stored. A part that holds no tokens is None."""

    keys: Any  # In the backend's own form.
    values: Any
    residual_keys: Tensor | None
    residual_values: Tensor | None
    rows: Tensor | None  # After a reorder, row i of the batch is row rows[i] of the packed part.


class QuantizedStorage(Storage):
    """Goes in front of a layout, whose ordinary keys and values are the residual."""

    __slots__ = ()
    reads_a_copy = True

    @abstractmethod
    def quantizer(self, layer: int) -> Any: ...

    @abstractmethod
    def packed(self, layer: int, side: Side) -> Any: ...

    @abstractmethod
    def set_packed(self, layer: int, side: Side, packed: Any) -> None: ...

    def _prepare(self, layer: int, like: Tensor) -> None:
        """Make the layer ready to pack a tensor such as `like`."""

    def _rows(self, layer: int) -> Tensor | None:
        rows: Tensor | None = getattr(self.cache, "_kvcompat_rows", {}).get(layer)
        return rows

    def has_pending_rows(self, layer: int) -> bool:
        return self._rows(layer) is not None

    def _set_rows(self, layer: int, rows: Tensor | None) -> None:
        if self._is_fixed:
            self.cache._kvcompat_rows[layer] = rows

    def _can_defer_rows(self, layer: int) -> bool:
        return self._is_fixed

    def follows_beams(self) -> bool:
        """Tell whether the cache's own `reorder_cache` moves the packed part too."""
        return self._can_defer_rows(0) or quantizers.is_fp8(self.quantizer(0))

    @property
    def _is_fixed(self) -> bool:
        """Tell a cache from `quantized_cache`, which updates through `append`."""
        return hasattr(self.cache, "_kvcompat_rows")

    def plain(self, layer: int) -> None:
        return None

    def has(self, layer: int, side: Side) -> bool:
        residual = self.raw(layer, side)
        return residual is not None and (residual.ndim == 4 or self.packed(layer, side) is not None)

    def _packed_tokens(self, layer: int, side: Side) -> int:
        return quantizers.packed_tokens(self.quantizer(layer), self.packed(layer, side))

    def _residual_tokens(self, layer: int) -> int:
        residual = filled(self.raw(layer, "keys"))
        return 0 if residual is None else int(residual.shape[-2])

    def stored(self, layer: int) -> int:
        return self._packed_tokens(layer, "keys") + self._residual_tokens(layer) if self.has(layer, "keys") else 0

    def counted(self, layer: int) -> int:
        # Upstream's own counts are one short to 4.53, and drift on 4.54-4.55.
        return self.stored(layer)

    def get(self, layer: int, side: Side) -> Tensor | None:
        if not self.has(layer, side):
            return None
        residual, packed = self.raw(layer, side), self.packed(layer, side)
        if packed is None:
            return residual
        # Up to 4.55 hqq unpacks to float16 on the CPU, whatever the model uses.
        unpacked = self.quantizer(layer)._dequantize(packed).to(residual.device, residual.dtype)
        if (rows := self._rows(layer)) is not None:
            unpacked = unpacked.index_select(0, rows.to(unpacked.device))
        return unpacked if filled(residual) is None else torch.cat([unpacked, residual], -2)

    def form(self, layer: int) -> QuantizedForm:
        keys, values = (self.raw(layer, side) if self._residual_tokens(layer) else None for side in SIDES)
        return QuantizedForm(self.packed(layer, "keys"), self.packed(layer, "values"), keys, values, self._rows(layer))

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:
        super().check_fits(layer, side, tensor)
        wanted = getattr(self.cache, "_kvcompat_dtype", None)
        if not tensor.is_floating_point() or wanted not in (None, tensor.dtype):
            raise ValueError(f"layer {layer}: the cache holds {wanted or 'floating-point'} {side}, not {tensor.dtype}")
        if not self._is_fixed and not quantizers.packable_tokens(self.quantizer(layer), side, tensor):
            raise ValueError(
                f"{describe(self.cache)}: layer {layer} cannot hold {tensor.shape[-2]} tokens, which fill no "
                "quantization group; a cache from quantized_cache() can"
            )

    def put(self, layer: int, side: Side, tensor: Tensor) -> None:
        self.check_fits(layer, side, tensor)
        if self._rows(layer) is not None:  # The two sides share one order.
            other = self.get(layer, OTHER_SIDE[side])
            self._pack(layer, OTHER_SIDE[side], other)
            self._set_rows(layer, None)
        self._pack(layer, side, tensor)

    def _pack(self, layer: int, side: Side, tensor: Tensor) -> None:
        self._prepare(layer, tensor)
        quantizer = self.quantizer(layer)
        count = quantizers.packable_tokens(quantizer, side, tensor)
        packed = quantizers.pack(quantizer, side, tensor[:, :, :count]) if count else None
        is_whole = count and count == tensor.shape[-2]
        self.set_raw(layer, side, tensor.new_empty(0) if is_whole else tensor[:, :, count:].clone())
        self.set_packed(layer, side, packed)
        if side == "keys":
            self.set_counted(layer, tensor.shape[-2])

    def append(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add tokens, and return all of the layer's. The new ones come back unquantized."""
        new = dict(zip(SIDES, (keys, values), strict=True))
        # Their dtypes may differ, as they do under autocast.
        if check_tensor(layer, "keys", keys).shape[:3] != check_tensor(layer, "values", values).shape[:3]:
            raise ValueError(f"layer {layer}: keys {list(keys.shape)} and values {list(values.shape)} disagree")
        if not self.stored(layer):
            for side in SIDES:
                self.check_fits(layer, side, new[side])
            for side in SIDES:
                self.put(layer, side, new[side])
            return keys, values
        joined = {}
        for side in SIDES:
            old = self.get(layer, side)
            check_replaces(layer, side, new[side], old)
            joined[side] = torch.cat([old, new[side]], -2)
        quantizer = self.quantizer(layer)
        if quantizers.is_fp8(quantizer):
            for side in SIDES:
                self.set_packed(layer, side, quantizers.extend_fp8(quantizer, self.packed(layer, side), new[side]))
        # When a multi-token step flushes differs by release. This is the rule from 5.20.
        elif self._residual_tokens(layer) + keys.shape[-2] >= quantizer.residual_length:
            self._set_rows(layer, None)
            for side in SIDES:
                self._pack(layer, side, joined[side])
        else:
            for side in SIDES:
                self.set_raw(layer, side, torch.cat([self.raw(layer, side), new[side]], -2))
        self.set_counted(layer, joined["keys"].shape[-2])
        return joined["keys"], joined["values"]

    def cut(self, layer: int, tokens: int) -> None:
        # Packing again rounds again, so the packed part is left alone where possible.
        kept = {side: tokens - self._packed_tokens(layer, side) for side in SIDES}
        if min(kept.values()) >= 0:
            for side in SIDES:
                if (residual := filled(self.raw(layer, side))) is not None:
                    self.set_raw(layer, side, residual[:, :, : kept[side]])
        elif quantizers.is_fp8(self.quantizer(layer)) and tokens:
            for side in SIDES:
                stored, scale = self.packed(layer, side)
                self.set_packed(layer, side, (stored[:, :, :tokens], scale))
        else:
            super().cut(layer, tokens)
        self.set_counted(layer, tokens)

    def select_rows(self, layer: int, rows: Tensor) -> None:
        is_fp8 = quantizers.is_fp8(self.quantizer(layer))
        if not is_fp8 and not self._can_defer_rows(layer):
            super().select_rows(layer, rows)
            return
        # A group can span rows, and beam search would round again at every step.
        if not is_fp8 and any(self.packed(layer, side) is not None for side in SIDES):
            before = self._rows(layer)
            self._set_rows(layer, rows.clone() if before is None else before[rows.to(before.device)])
        for side in SIDES:
            if (residual := filled(self.raw(layer, side))) is not None:
                self.set_raw(layer, side, residual.index_select(0, rows.to(residual.device)))
            if is_fp8 and (packed := self.packed(layer, side)) is not None:
                self.set_packed(layer, side, (packed[0].index_select(0, rows.to(packed[0].device)), packed[1]))

    def clear(self) -> None:
        for layer in range(self.slots()):
            self._set_rows(layer, None)
        super().clear()  # type: ignore[safe-super]
