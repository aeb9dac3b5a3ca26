"""A static layer: a fixed buffer that is filled from the front. A sliding one then moves its tokens along."""

from abc import abstractmethod

from torch import Tensor

from .._errors import describe, unsupported
from .._validate import check_replaces
from .base import EVICTION_ATTRIBUTE, NO_EVICTION, OTHER_SIDE, SIDES, Eviction, Side, Storage


class StaticStorage(Storage):
    """Goes in front of a layout, whose ordinary keys and values are the buffers."""

    __slots__ = ()

    @abstractmethod
    def capacity(self, layer: int) -> int: ...

    @abstractmethod
    def slides(self, layer: int) -> bool: ...

    @abstractmethod
    def allocate(self, layer: int, side: Side, like: Tensor) -> None:
        """Give the layer a new, zeroed buffer for tensors such as `like`."""

    def _own_count(self, layer: int) -> int | None:
        """Return the layer's count of tokens. Before 5.4 most have none, unless `static_cache` made them."""
        counts = getattr(self.cache, "_kvcompat_counts", None)
        return None if counts is None else int(counts[layer])

    def set_counted(self, layer: int, tokens: int) -> None:
        if counts := getattr(self.cache, "_kvcompat_counts", None):
            counts[layer].fill_(tokens)

    def _uneven(self) -> dict[int, dict[Side, int]]:
        """Return the lengths of layers of which only one side has been rewritten so far."""
        return vars(self.cache).get("_kvcompat_uneven", {})  # type: ignore[no-any-return]

    def _filled(self, layer: int, side: Side) -> int:
        buffer = self.raw(layer, side)
        if buffer is None:
            return 0
        if lengths := self._uneven().get(layer):
            return lengths[side]
        if (count := self._own_count(layer)) is not None:
            return min(count, int(buffer.shape[2]))
        # transformers counts the non-zero keys of one row, which misses padding whose keys are zero.
        used = self.raw(layer, "keys").any(3).any(1).any(0).nonzero()
        return int(used[-1]) + 1 if len(used) else 0

    def plain(self, layer: int) -> tuple[Tensor, Tensor] | None:
        buffers = super().plain(layer)
        if buffers is None or self._uneven() or not (count := self._own_count(layer)):
            return None
        keys, values = buffers
        batch, heads, capacity, width = keys.shape
        if count >= capacity:
            return buffers
        # as_strided takes half the time of a slice.
        size = batch, heads, count
        return keys.as_strided((*size, width), keys.stride()), values.as_strided(
            (*size, values.shape[3]), values.stride()
        )

    def swap(self, layer: int, keys: Tensor, values: Tensor) -> bool:
        return False

    def has(self, layer: int, side: Side) -> bool:
        return self._filled(layer, side) > 0 or self.eviction(layer).tokens > 0

    def get(self, layer: int, side: Side) -> Tensor | None:
        tokens = self._filled(layer, side)
        return self.raw(layer, side).narrow(2, 0, tokens) if tokens or self.eviction(layer).tokens else None

    def stored(self, layer: int) -> int:
        return self._filled(layer, "keys")

    def _layers(self) -> list[int]:
        return [layer for layer in range(self.slots()) if self.holds_keys(layer)]

    def counted(self, layer: int) -> int:
        stored = self.stored(layer)
        if not stored or not self.slides(layer) or stored < self.capacity(layer):
            return stored
        if (count := self._own_count(layer)) is not None:
            return count
        # Up to 4.55 a sliding layer stops counting when it is full.
        whole = next((other for other in self._layers() if not self.slides(other)), None)
        if whole is None:
            raise unsupported(self.cache, "its window is full and it keeps no count of tokens; use static_cache()")
        return max(stored, self.stored(whole))

    def max_tokens(self) -> int | None:
        return min((self.capacity(layer) for layer in self._layers() if not self.slides(layer)), default=None)

    def has_records(self) -> bool:
        return hasattr(self.cache, EVICTION_ATTRIBUTE)

    def eviction(self, layer: int) -> Eviction:
        record = Eviction(*getattr(self.cache, EVICTION_ATTRIBUTE, {}).get(layer, NO_EVICTION))
        # Fewer tokens than the eviction left means that the cache's own reset() was called.
        return record if record.tokens and self.stored(layer) >= record.at_position - record.tokens else NO_EVICTION

    def set_eviction(self, layer: int, eviction: Eviction) -> None:
        setattr(self.cache, EVICTION_ATTRIBUTE, {**getattr(self.cache, EVICTION_ATTRIBUTE, {}), layer: tuple(eviction)})

    def _is_settled(self, layer: int, side: Side) -> bool:
        """Tell whether the buffer's dtype and device are final. `static_cache` can leave them to the first tokens."""
        is_open = hasattr(self.cache, "_kvcompat_wanted") and not self.has(layer, side)
        return self.raw(layer, side) is not None and not is_open

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:
        if layer >= self.slots():
            raise IndexError(f"{describe(self.cache)} was built for {self.slots()} layers; there is no layer {layer}")
        tokens = tensor.shape[-2]
        if tokens > self.capacity(layer):
            raise ValueError(
                f"{describe(self.cache)}: layer {layer} holds at most {self.capacity(layer)} tokens, not {tokens}"
            )
        if self._is_settled(layer, side):
            check_replaces(layer, side, tensor, self.raw(layer, side))
        elif wanted := getattr(self.cache, "_kvcompat_wanted", None):
            wanted.check(layer, side, tensor)
        if self._filled(layer, side) not in (0, tokens) and any(map(self.slides, self._layers())):
            raise unsupported(self.cache, "its sliding layers place tokens by position, so their number cannot change")
        if side == "keys" and tokens and self._own_count(layer) is None and not tensor[:, :, -1].any():
            raise unsupported(self.cache, "it takes keys that are all zero for free space; use static_cache()")

    def settle(self, layer: int, side: Side, like: Tensor) -> None:
        buffer = self.raw(layer, side)
        if buffer is None or _form(buffer) != _form(like):
            self.allocate(layer, side, like)

    def protected(self, layer: int, side: Side, tensor: Tensor) -> Tensor:
        own = self.raw(layer, side)
        return tensor if own is not None and _share_memory(own, tensor) else tensor.clone()

    def put(self, layer: int, side: Side, tensor: Tensor) -> None:
        before, other = self._filled(layer, side), self._filled(layer, OTHER_SIDE[side])
        self.settle(layer, side, tensor)
        buffer, tokens = self.raw(layer, side), tensor.shape[-2]
        if tensor.data_ptr() != buffer.data_ptr() or tensor.stride() != buffer.stride():
            buffer[:, :, :tokens] = tensor.clone() if _share_memory(buffer, tensor) else tensor
        if tokens == before:
            return
        buffer[:, :, tokens:before] = 0
        uneven = {index: lengths for index, lengths in self._uneven().items() if index != layer}
        if tokens != other:
            uneven[layer] = {side: tokens, OTHER_SIDE[side]: other}
        self.cache._kvcompat_uneven = uneven
        if side == "keys":
            self.set_counted(layer, tokens)

    def select_rows(self, layer: int, rows: Tensor) -> None:
        for side in SIDES:
            buffer = self.raw(layer, side)
            chosen = buffer.index_select(0, rows.to(buffer.device))
            self.settle(layer, side, chosen)
            self.raw(layer, side).copy_(chosen)  # In place, since a compiled model holds the address.

    def clear(self) -> None:
        self.cache._kvcompat_uneven = {}
        getattr(self.cache, "_kvcompat_used", set()).clear()
        for layer in self._layers():
            self.set_counted(layer, 0)
            for side in SIDES:
                if (buffer := self.raw(layer, side)) is not None:
                    buffer.zero_()


def _share_memory(one: Tensor, other: Tensor) -> bool:
    return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())


def _form(tensor: Tensor) -> tuple[object, ...]:
    return (*tensor.shape[:2], tensor.shape[3], tensor.dtype, tensor.device)
