"""One side of a cache, keys or values, as a write-through list."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, overload

import torch
from torch import Tensor

from .._storage.base import OTHER_SIDE, Side, Storage
from .._storage.positions import BARE_TOKENS, COUNT_UNKNOWN, put_keys, replace_plain
from .._validate import check_pair, check_replaces, check_same_batch, check_tensor, same_but_for_tokens
from . import copies, history


def layer_index(index: Any, length: int, *, may_append: bool = False) -> int:
    try:
        layer = operator.index(index)
    except TypeError:
        raise TypeError(f"a layer index must be an integer, not {type(index).__name__}") from None
    if not -length <= layer < length + may_append:
        raise IndexError(f"layer {layer} is out of range: the cache has {length} layers")
    return layer + length if layer < 0 else layer


def _any_tensor(storage: Storage, side: Side) -> Tensor | None:
    tensors = (storage.get(layer, side) for layer in range(storage.slots()) if storage.holds_keys(layer))
    return next((tensor for tensor in tensors if tensor is not None), None)


def read(storage: Storage, layer: int, side: Side) -> Tensor:
    storage.check_readable(layer)
    tensor = storage.get(layer, side)
    if tensor is not None:
        return copies.written_back(storage, layer, side, tensor) if storage.reads_a_copy else tensor
    # A skipped layer reads as zero tokens, whichever placeholder the release uses.
    like = _any_tensor(storage, side)
    if like is None:
        raise IndexError(f"layer {layer} has no {side} yet")
    return like.new_empty((*like.shape[:2], 0, like.shape[3]))


def check_write(storage: Storage, layer: int, side: Side, new: object) -> None:
    storage.check_writable()
    tensor = check_tensor(layer, side, new)
    if (old := storage.get(layer, side)) is not None:
        check_replaces(layer, side, tensor, old)
    elif (partner := storage.get(layer, OTHER_SIDE[side])) is not None:
        check_pair(layer, *((tensor, partner) if side == "keys" else (partner, tensor)))
    elif (neighbour := _any_tensor(storage, "keys")) is not None:
        check_same_batch(layer, side, tensor, neighbour)
    storage.check_fits(layer, side, tensor)


def write(storage: Storage, layer: int, side: Side, tensor: Tensor) -> None:
    tensor = copies.plain(tensor)
    if side == "keys":
        _note_what_is_unknown(storage, layer, tensor)
        put_keys(storage, layer, tensor)
        if storage.eviction(layer).tokens:
            history.track(storage)
    else:
        storage.put(layer, side, tensor)
    if storage.filled_flags is not None:
        storage.filled_flags[layer] = True


def _note_what_is_unknown(storage: Storage, layer: int, keys: Tensor) -> None:
    state, tokens = vars(storage.cache), keys.shape[2]
    if not storage.has(layer, "keys"):
        state[BARE_TOKENS] = max(tokens, state.get(BARE_TOKENS, 0))
    elif storage.eviction(layer).tokens and tokens > storage.stored(layer):
        old = read(storage, layer, "keys")
        if not torch.equal(old[:, :, -1:], keys[:, :, -1:].to(old.device)):  # Else the newest token is still the last.
            state[COUNT_UNKNOWN] = True


def write_plain(storage: Storage, layer: int, keys: Tensor, values: Tensor, old: Tensor, is_shorter: bool) -> bool:
    """The quick way for a layer that `plain` gave. False leaves it to `write`."""
    if type(keys) is copies.LayerCopy or type(values) is copies.LayerCopy:
        return False
    if not is_shorter:
        return storage.swap(layer, keys, values)
    if is_written := replace_plain(storage, layer, keys, values, old):
        history.track(storage)
    return is_written


class SideList(Sequence[Tensor]):
    """Behaves as `key_cache` and `value_cache` did up to 4.53, except that layers stay in place."""

    __slots__ = ("_side", "_storage")

    def __init__(self, storage: Storage, side: Side) -> None:
        self._storage, self._side = storage, side

    def __len__(self) -> int:
        return self._storage.written(self._side)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...
    def __getitem__(self, index: int | slice) -> Tensor | list[Tensor]:
        if type(index) is int and index >= 0 and (pair := self._storage.plain(index)):
            return pair[self._side == "values"]
        if isinstance(index, slice):
            return [self[layer] for layer in range(len(self))[index]]
        return read(self._storage, layer_index(index, len(self)), self._side)

    def __setitem__(self, index: int | slice, new: Any) -> None:
        if type(index) is int and index >= 0 and self._swap(index, new):
            return
        if not isinstance(index, slice):
            self._write_all([layer_index(index, len(self), may_append=True)], [new])
            return
        tensors, layers = list(new), range(len(self))[index]
        if layers.step == 1 and layers.stop == len(self) and len(tensors) > len(layers):
            layers = range(layers.start, layers.start + len(tensors))
        if len(tensors) != len(layers):
            raise ValueError(
                f"cannot replace {len(layers)} layers with {len(tensors)}: layers keep their index, "
                "and reset() empties the cache"
            )
        self._write_all(layers, tensors)

    def _swap(self, layer: int, new: Any) -> bool:
        pair = self._storage.plain(layer)
        if pair is None:
            return False
        is_values = self._side == "values"
        old_tokens, tokens = same_but_for_tokens(pair[is_values], new)
        if not 0 <= tokens <= old_tokens:
            return False
        # Counts follow the keys.
        if is_values:
            return write_plain(self._storage, layer, pair[0], new, pair[0], is_shorter=False)
        return write_plain(self._storage, layer, new, pair[1], pair[0], tokens < old_tokens)

    def append(self, tensor: Tensor) -> None:
        self[len(self)] = tensor

    def extend(self, tensors: Iterable[Tensor]) -> None:
        self[len(self) :] = tensors

    def __iadd__(self, tensors: Iterable[Tensor]) -> "SideList":
        self.extend(tensors)
        return self

    def _write_all(self, layers: Sequence[int], tensors: list[Tensor]) -> None:
        for layer, tensor in zip(layers, tensors, strict=True):
            check_write(self._storage, layer, self._side, tensor)
            check_same_batch(layer, self._side, tensor, tensors[0])
        if len(tensors) > 1:
            tensors = [self._storage.protected(i, self._side, new) for i, new in zip(layers, tensors, strict=True)]
        for layer, tensor in zip(layers, tensors, strict=True):
            write(self._storage, layer, self._side, tensor)

    def __eq__(self, other: object) -> bool:
        # Old code tests `key_cache == []`.
        return list(self) == list(other) if isinstance(other, (list, SideList)) else NotImplemented

    def __repr__(self) -> str:
        return f"<{self._side} of {len(self)} layers>"
