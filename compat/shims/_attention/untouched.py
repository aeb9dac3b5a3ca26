"""Tells that a cache is just as its last pass left it, so that a decode step need not examine every layer again."""

import weakref
from typing import Any, NamedTuple

from torch import Tensor

from .._storage.base import Eviction, Storage
from .._storage.positions import PADDING_RECORDS
from .slots import Slots


class Stamp(NamedTuple):
    layer: int
    keys: "weakref.ref[Tensor]"  # Weak, since they must not outlive an eviction.
    version: int | None
    eviction: Eviction


class LastPass(NamedTuple):
    seen: int
    slots: dict[int, Slots]
    stamps: list[Stamp]
    records: Any


_last: "weakref.WeakKeyDictionary[Any, LastPass]" = weakref.WeakKeyDictionary()


def version_of(keys: Tensor) -> int | None:
    """Tensors made in inference mode do not count their changes."""
    return None if keys.is_inference() else keys._version


def note(storage: Storage, seen: int, slots: dict[int, Slots], stamps: list[Stamp]) -> None:
    if type(storage.cache).__module__.startswith("transformers."):  # A subclass may change in other ways.
        _last[storage.cache] = LastPass(seen, slots, stamps, vars(storage.cache).get(PADDING_RECORDS))


def last_pass(storage: Storage) -> LastPass | None:
    """Return the note of the last pass if it still holds. It serves only once."""
    last = _last.pop(storage.cache, None) if type(storage.cache).__hash__ else None
    if last is None or last.records is not vars(storage.cache).get(PADDING_RECORDS):
        return None
    for layer, ref, version, eviction in last.stamps:
        pair = storage.plain(layer)
        if pair is None or pair[0] is not ref() or storage.eviction(layer) != eviction:
            return None
        if version != version_of(pair[0]) or (version is None and len(pair[0]) > 1):  # Rows could have been swapped.
            return None
    return last
