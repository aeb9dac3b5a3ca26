"""Tells that a cache is just as its last pass left it, so that a decode step need not examine every layer again."""

import weakref
from typing import Any, NamedTuple

from torch import Tensor

from .._storage.base import Eviction, Storage
from .._storage.positions import PADDING_RECORDS
from .._storage.states import is_stock
from .slots import Slots

# A layer, its keys, their version and address, and its eviction. The keys must not outlive an eviction.
Stamp = tuple[int, "weakref.ref[Tensor]", int | None, int, Eviction]


class LastPass(NamedTuple):
    seen: int
    slots: dict[int, Slots]
    stamps: list[Stamp]
    records: Any


_last: "weakref.WeakKeyDictionary[Any, LastPass]" = weakref.WeakKeyDictionary()


def stamp(layer: int, keys: Tensor, eviction: Eviction) -> Stamp:
    """Tensors made in inference mode do not count their changes, and none counts an assignment to `data`."""
    return layer, weakref.ref(keys), None if keys.is_inference() else keys._version, keys.data_ptr(), eviction


def note(storage: Storage, seen: int, slots: dict[int, Slots], stamps: list[Stamp]) -> None:
    if is_stock(storage.cache):  # A subclass may change in other ways.
        _last[storage.cache] = LastPass(seen, slots, stamps, vars(storage.cache).get(PADDING_RECORDS))


def last_pass(storage: Storage) -> LastPass | None:
    """Return the note of the last pass if it still holds. It serves only once."""
    last = _last.pop(storage.cache, None) if is_stock(storage.cache) else None
    if last is None or last.records is not vars(storage.cache).get(PADDING_RECORDS):
        return None
    for layer, ref, version, address, eviction in last.stamps:
        pair = storage.plain(layer)
        if pair is None or id(keys := pair[0]) != id(ref()) or storage.eviction(layer) != eviction:
            return None
        has_changed = len(keys) > 1 if version is None else version != keys._version  # Rows could have been swapped.
        if has_changed or address != keys.data_ptr():
            return None
    return last
