"""The layout up to 4.53: two lists, `key_cache` and `value_cache`."""

from typing import Any

from torch import Tensor

from .._errors import unsupported
from .base import EVICTION_ATTRIBUTE, NO_EVICTION, Eviction, Side, Storage, filled


class ListStorage(Storage):
    __slots__ = ()

    def _list(self, side: Side) -> list[object]:
        entries: list[object] = self.cache.key_cache if side == "keys" else self.cache.value_cache
        return entries

    def slots(self) -> int:
        return max(len(self.cache.key_cache), len(self.cache.value_cache))

    def raw(self, layer: int, side: Side) -> Any:
        entries = self._list(side)
        return entries[layer] if layer < len(entries) else None

    def set_raw(self, layer: int, side: Side, tensor: Tensor) -> None:
        self._list(side)[layer : layer + 1] = [tensor]

    def get(self, layer: int, side: Side) -> Tensor | None:
        tensor = filled(self.raw(layer, side))
        if tensor is not None and tensor.ndim != 4:
            raise unsupported(self.cache, f"layer {layer} holds {side} with {tensor.ndim} dimensions, not 4")
        return tensor

    def plain(self, layer: int) -> tuple[Tensor, Tensor] | None:
        try:
            keys, values = self.cache.key_cache[layer], self.cache.value_cache[layer]
            return (keys, values) if keys.ndim == values.ndim == 4 else None
        except (IndexError, AttributeError):
            return None

    def swap(self, layer: int, keys: Tensor, values: Tensor) -> bool:
        self.cache.key_cache[layer], self.cache.value_cache[layer] = keys, values
        return True

    def _evictions(self) -> dict[int, tuple[Any, ...]]:
        owner, evictions = getattr(self.cache, EVICTION_ATTRIBUTE, (None, {}))
        # Old code empties a cache by binding new lists, which outdates the record.
        return evictions if owner is self.cache.key_cache else {}

    def eviction(self, layer: int) -> Eviction:
        return Eviction(*self._evictions().get(layer, NO_EVICTION))

    def set_eviction(self, layer: int, eviction: Eviction) -> None:
        evictions = {**self._evictions(), layer: tuple(eviction)}
        setattr(self.cache, EVICTION_ATTRIBUTE, (self.cache.key_cache, evictions))

    def _counter_name(self) -> str | None:
        # `seen_tokens` is the counter on 4.37-4.38, and then a property that logs a warning.
        # https://github.com/huggingface/transformers/pull/29467
        return next((name for name in ("_seen_tokens", "seen_tokens") if name in vars(self.cache)), None)

    def counter(self) -> int:
        name = self._counter_name()
        return int(getattr(self.cache, name)) if name else 0

    def set_counter(self, tokens: int) -> None:
        if name := self._counter_name():
            setattr(self.cache, name, tokens)

    def raise_counter(self, tokens: int) -> None:
        if tokens > self.counter():
            self.set_counter(tokens)

    def clear(self) -> None:
        self.cache.key_cache.clear()
        self.cache.value_cache.clear()
