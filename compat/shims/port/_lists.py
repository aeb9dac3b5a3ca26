"""`key_cache`, `value_cache` and the token counter, on a cache that keeps layers."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache

from .._storage import positions
from .._storage.base import NO_EVICTION, SIDES, Side, Storage, filled
from .._storage.detect import storage_for
from .._storage.lineage import halves
from .._storage.quantized import QuantizedStorage
from .._storage.static import StaticStorage
from . import _static
from ._refusals import refusal

HAS_LAYERS = hasattr(cache_utils, "CacheLayerMixin")
HAS_PROCESSORS = "CacheProcessor" in vars(cache_utils)

_LISTS = "key_cache", "value_cache"
# The old counter moved only in update(). This is how far it is from the count that the shims keep.
_COUNTER_OFFSET = "_kvcompat_counter_offset"
# What old code put in a list's unfilled places, such as None. A layer cannot hold it.
_PLACEHOLDERS = {side: f"_kvcompat_placeholder_{side}" for side in SIDES}


def check_whole(storage: Storage, layer: int) -> None:
    is_dynamic = not isinstance(storage, (StaticStorage, QuantizedStorage))
    if is_dynamic and storage.holds_keys(layer) and storage.counted(layer) > storage.stored(layer):
        raise refusal(
            f"Layer {layer} keeps only its sliding window, where old releases kept every token",
            "Pass the model a DynamicCache() made without a config, or use kvcompat.view(cache).",
        )


class Entries:
    """One side of a cache as the old list had it: whole buffers if static, and the residual if quantized."""

    def __init__(self, cache: Any, side: Side) -> None:
        self.storage, self.side = storage_for(cache), side
        if isinstance(self.storage, StaticStorage):
            _static.expose_buffers(self.storage)

    def __len__(self) -> int:
        if isinstance(self.storage, StaticStorage):
            return self.storage.slots()
        return max(self.storage.written(self.side), max(self._placeholders(), default=-1) + 1)

    def _placeholders(self) -> dict[int, Any]:
        found: dict[int, Any] = vars(self.storage.cache).get(_PLACEHOLDERS[self.side], {})
        return found

    def _set_placeholders(self, placeholders: dict[int, Any]) -> None:
        state = vars(self.storage.cache)
        if placeholders:
            state.update({_PLACEHOLDERS[self.side]: placeholders})
        else:
            state.pop(_PLACEHOLDERS[self.side], 0)

    def peek(self, layer: int) -> Any:
        entry = self.storage.raw(layer, self.side) if self.storage.holds_keys(layer) else None
        if filled(entry) is None and layer in self._placeholders():
            return self._placeholders()[layer]
        return torch.empty(0) if entry is None else entry

    def get(self, layer: int) -> Any:
        check_whole(self.storage, layer)
        return self.peek(layer)

    def remove(self, layer: int) -> None:
        self.put(layer, None)
        self._set_placeholders({index: entry for index, entry in self._placeholders().items() if index != layer})

    def put(self, layer: int, entry: Any) -> None:
        storage, side = self.storage, self.side
        is_nothing = entry is None or (isinstance(entry, list) and not entry)
        if not isinstance(storage, QuantizedStorage):
            others = {index: found for index, found in self._placeholders().items() if index != layer}
            self._set_placeholders({**others, layer: entry} if filled(entry) is None else others)
        if is_nothing and storage.raw(layer, side) is None:
            return
        if is_nothing:
            entry = storage.raw(layer, side).new_empty(0)
        for skipped in range(storage.slots(), layer) if isinstance(entry, Tensor) else ():
            storage.set_raw(skipped, side, entry.new_empty(0))
        if not isinstance(entry, Tensor):
            raise refusal(f"A layer holds tensors, not a {type(entry).__name__}", "Subclass kvcompat.ListCache.")
        before = counter(storage.cache)
        if isinstance(storage, (StaticStorage, QuantizedStorage)):
            storage.set_raw(layer, side, entry)
            recount_quantized(storage, layer)
        elif filled(entry) is None:
            storage.set_raw(layer, side, entry)
            storage.set_counted(layer, storage.stored(layer))
            storage.set_eviction(layer, NO_EVICTION)
        else:
            # Unlike a view, the old list took any batch size and dtype.
            check_whole(storage, layer)
            storage.check_fits(layer, side, entry)
            if side == "keys":
                positions.put_keys(storage, layer, entry)
            else:
                storage.put(layer, side, entry)
        set_counter(storage.cache, before)


def recount_quantized(storage: Storage, layer: int) -> None:
    if isinstance(storage, QuantizedStorage):
        storage.set_counted(layer, storage.stored(layer))


class LiveList(list[Any]):
    """Reads and writes through to the cache. It is a real list too, as `torch.stack` demands."""

    entries: Entries | None = None  # None once the cache has been given another list.

    def refresh(self) -> None:
        if self.entries is not None:
            list.__setitem__(self, slice(None), [self.entries.peek(layer) for layer in range(len(self.entries))])

    def __len__(self) -> int:
        return list.__len__(self) if self.entries is None else len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if self.entries is None:
            return list.__getitem__(self, index)
        layers = range(len(self))[index]
        return [self.entries.get(layer) for layer in layers] if isinstance(layers, range) else self.entries.get(layers)

    def __iter__(self) -> Any:
        return list.__iter__(self) if self.entries is None else iter(self[:])

    def __reduce__(self) -> Any:
        return list, (self[:],)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__reduce__()


def _assign(entries: Entries, old: list[Any], new: list[Any]) -> None:
    for layer in range(max(len(old), len(new))):
        if layer >= len(new):
            entries.remove(layer)
        elif layer >= len(old) or new[layer] is not old[layer]:
            entries.put(layer, new[layer])


def _through(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def live(self: LiveList, *args: Any) -> Any:
        if self.entries is not None:
            keep_in_step(self.entries.storage.cache)
        self.refresh()
        old = list.copy(self)
        result = method(self, *args)
        if self.entries is not None:
            _assign(self.entries, old, list.copy(self))
            keep_in_step(self.entries.storage.cache)
        return result

    return live


_CHANGING = "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop reverse"
for _name in f"{_CHANGING} __add__ __eq__ __ne__ __mul__ __repr__ __reversed__ copy".split():
    setattr(LiveList, _name, _through(getattr(list, _name)))

_handed_out: WeakValueDictionary[tuple[int, str], LiveList] = WeakValueDictionary()


def refresh_lists() -> None:
    """torch.stack reads a list's own items, and none of the methods above."""
    for live in list(_handed_out.values()):
        live.refresh()


@dataclass
class _Assigned:
    """A plain list that old code gave to a cache, and may go on changing."""

    tensors: list[Any]
    entries_of: Callable[[Any], Entries]
    agreed: list[Any]  # What it held when the two were last the same.


_assigned: dict[int, dict[str, _Assigned]] = {}


def keep_in_step(cache: Any) -> None:
    """Take over the edits of the lists that were assigned to this cache, and give them its new tensors."""
    for own in _assigned.get(id(cache), {}).values():
        entries = own.entries_of(cache)
        _assign(entries, own.agreed, own.tensors)
        own.agreed = own.tensors[:] = [entries.peek(layer) for layer in range(len(entries))]


def _remember(cache: Any, name: str, tensors: Any, entries_of: Callable[[Any], Entries]) -> None:
    if id(cache) not in _assigned:
        _assigned[id(cache)] = {}
        weakref.finalize(cache, _assigned.pop, id(cache), None)
    _assigned[id(cache)].pop(name, None)
    if type(tensors) is list:
        _assigned[id(cache)][name] = _Assigned(tensors, entries_of, list(tensors))


def in_step_with_the_lists(method: Any, cache: Any, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not (_assigned or _handed_out):
        return method(cache, *args, **kwargs)
    keep_in_step(cache)
    result = method(cache, *args, **kwargs)
    keep_in_step(cache)
    for name in _LISTS:
        if (live := _handed_out.get((id(cache), name))) is not None:
            live.refresh()
    return result


def list_property(name: str, entries_of: Callable[[Any], Entries]) -> property:
    def get(cache: Any) -> LiveList:
        keep_in_step(cache)
        if (live := _handed_out.get((id(cache), name))) is None:
            live = LiveList()
            live.entries = entries_of(cache)
            _handed_out[id(cache), name] = live
        live.refresh()
        return live

    def rebind(cache: Any, tensors: Iterable[Any]) -> None:
        new = list(tensors)
        if not new and "layers" not in vars(cache):
            return  # A subclass, before it calls super().__init__().
        if (old := get(cache)) is not tensors:
            # Whoever still holds the old list keeps what was in it.
            entries, old.entries = entries_of(cache), None
            if "layers" in vars(cache):  # So does a shallow copy of the cache.
                cache.layers = [copy.copy(layer) for layer in cache.layers]
            del _handed_out[id(cache), name]
            _assign(entries, list.copy(old), new)
            if "layers" in vars(cache):
                _remember(cache, name, tensors, entries_of)

    return property(get, rebind, lambda cache: rebind(cache, []))


def _side_entries(side: Side, cache: Any) -> Entries:
    if halves(cache) is not None:
        raise AttributeError(f"an {type(cache).__name__} has no lists of its own; its halves do")
    return Entries(cache, side)


def _first_layer_count(cache: Any) -> int:
    storage = storage_for(cache)
    first = next((layer for layer in range(storage.slots()) if storage.holds_keys(layer)), None)
    return 0 if first is None else positions.seen_by_layer(storage, first)


def counter(cache: Any) -> int:
    cache = (halves(cache) or (cache,))[0]
    offset: int = vars(cache).get(_COUNTER_OFFSET, 0)
    return _first_layer_count(cache) + offset


def set_counter(cache: Any, tokens: int) -> None:
    offset = int(tokens) - (_first_layer_count(cache) if "layers" in vars(cache) else 0)
    if offset:
        vars(cache)[_COUNTER_OFFSET] = offset
    else:
        clear_counter(cache)


def clear_counter(cache: Any) -> None:
    vars(cache).pop(_COUNTER_OFFSET, None)


def forget_edits(cache: Any) -> None:
    for name in (_COUNTER_OFFSET, *_PLACEHOLDERS.values()):
        vars(cache).pop(name, None)


def forget_assigned_lists() -> None:
    _assigned.clear()


def _lists_and_counters() -> dict[str, property]:
    if HAS_LAYERS:
        sides = zip(SIDES, _LISTS, strict=True)
        lists = {name: list_property(name, functools.partial(_side_entries, side)) for side, name in sides}
        return lists | dict.fromkeys(("seen_tokens", "_seen_tokens"), property(counter, set_counter))
    # From 4.39 it can no longer be assigned.
    # https://github.com/huggingface/transformers/pull/29467
    alias = property(lambda cache: getattr(cache, "_seen_tokens", None), lambda c, n: setattr(c, "_seen_tokens", n))
    return {"seen_tokens": alias} if "seen_tokens" in vars(Cache) else {}


LISTS_AND_COUNTERS = _lists_and_counters()
