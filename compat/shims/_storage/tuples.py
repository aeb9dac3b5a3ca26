"""The legacy format: a tuple of (keys, values) pairs, which is read-only."""

from collections.abc import Sequence
from typing import Any, NoReturn

from torch import Tensor

from .._errors import unsupported
from .._validate import check_pair
from .base import NO_EVICTION, SIDES, Eviction, Side, Storage, filled
from .lineage import is_group


class TupleStorage(Storage):
    __slots__ = ()

    def __init__(self, cache: Sequence[Any]) -> None:
        super().__init__(cache)
        for layer, entry in enumerate(cache):
            # Iterating over a cache gives a third item from 5.0: the sliding window, or None.
            # https://github.com/huggingface/transformers/pull/41612
            if not is_group(entry) or len(entry) not in (2, 3):
                raise unsupported(cache, f"layer {layer} is not a (keys, values) pair")
            if len(entry) == 3 and entry[2] is not None:
                raise unsupported(
                    cache, f"layer {layer} comes from a sliding window and has lost its length; pass the cache itself"
                )
            if not all(map(_is_placeholder, entry[:2])):
                check_pair(layer, entry[0], entry[1])

    def slots(self) -> int:
        return len(self.cache)

    def raw(self, layer: int, side: Side) -> Any:
        return self.cache[layer][SIDES.index(side)] if layer < len(self.cache) else None

    def eviction(self, layer: int) -> Eviction:
        return NO_EVICTION

    def check_writable(self) -> NoReturn:
        raise unsupported(self.cache, "a legacy cache is read-only; dynamic_cache(pairs) makes a writable copy")

    def set_raw(self, layer: int, side: Side, tensor: Tensor) -> None:
        self.check_writable()

    def set_eviction(self, layer: int, eviction: Eviction) -> None:
        self.check_writable()

    def clear(self) -> None:
        self.check_writable()


def _is_placeholder(entry: object) -> bool:
    if isinstance(entry, Tensor):
        return filled(entry) is None
    return entry is None or (isinstance(entry, list) and not entry)
