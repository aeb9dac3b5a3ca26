"""`view`: one interface to a cache, whichever release made it."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from . import _positions
from ._detect import storage_for
from ._errors import describe, unsupported
from ._sides import SideList, check_write, layer_index, read, write
from ._storage import NO_EVICTION, SIDES
from ._subclasses import check_own_length, own_method
from ._undo import undone_on_error
from ._validate import check_pair, row_indices, token_count


class CacheView:
    """A live window on a cache. It keeps nothing itself, so all views of one cache agree."""

    # With slots, a misspelt assignment is an error instead of a lost write.
    __slots__ = ("_storage",)

    def __init__(self, cache: object) -> None:
        self._storage = storage_for(cache)

    def __len__(self) -> int:
        return self._storage.written("keys")

    def __getitem__(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return the stored keys and values, each [batch, kv_heads, tokens, head_dim], without a copy."""
        layer = layer_index(layer, len(self))
        return read(self._storage, layer, "keys"), read(self._storage, layer, "values")

    def __setitem__(self, layer: int, pair: tuple[Tensor, Tensor]) -> None:
        """Replace a layer, or add the next one. Fewer tokens is an eviction, so `seen_tokens` stays."""
        layer = layer_index(layer, len(self), may_append=True)
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"layer {layer}: expected a (keys, values) pair")
        keys, values = pair
        check_write(self._storage, layer, "keys", keys)
        check_write(self._storage, layer, "values", values)
        check_pair(layer, keys, values)
        write(self._storage, layer, "keys", keys)
        write(self._storage, layer, "values", values)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return (self[layer] for layer in range(len(self)))

    @property
    def key_cache(self) -> SideList:
        return SideList(self._storage, "keys")

    @key_cache.setter
    def key_cache(self, tensors: Iterable[Tensor]) -> None:
        self.key_cache[:] = tensors

    @property
    def value_cache(self) -> SideList:
        return SideList(self._storage, "values")

    @value_cache.setter
    def value_cache(self, tensors: Iterable[Tensor]) -> None:
        self.value_cache[:] = tensors

    def stored_tokens(self, layer: int = 0) -> int:
        """Count the tokens that a layer holds: 0 if the model has not reached it yet."""
        if isinstance(layer, SupportsIndex) and operator.index(layer) >= len(self):
            return 0
        return self._storage.stored(layer_index(layer, len(self)))

    @property
    def seen_tokens(self) -> int:
        """The number of tokens processed, which is the next position."""
        return _positions.seen_tokens(self._storage)

    @seen_tokens.setter
    def seen_tokens(self, tokens: int) -> None:
        self._storage.check_writable()
        _positions.set_seen_tokens(self._storage, token_count("seen_tokens", tokens))

    @property
    def max_tokens(self) -> int | None:
        """The number of tokens that the cache can process, or None when unbounded."""
        return None

    def truncate(self, tokens: int) -> None:
        """Roll back to the state after the first `tokens` tokens."""
        storage, tokens = self._storage, token_count("tokens", tokens)
        storage.check_writable()
        surplus = self.seen_tokens - tokens
        if surplus <= 0:
            return
        if tokens == 0:
            self.reset()
            return
        crop = own_method(storage, "crop")
        lengths = _positions.lengths_after_rollback(storage, tokens)
        with undone_on_error(storage.cache):
            if crop is not None:
                # A negative count is the one form of crop() that every release reads alike.
                crop(-surplus)
                if any(storage.stored(layer) != length for layer, length in lengths.items()):
                    raise unsupported(storage.cache, f"its crop(-{surplus}) did not remove the last {surplus} tokens")
            else:
                for layer, length in lengths.items():
                    if length < storage.stored(layer):
                        for side in SIDES:
                            storage.put(layer, side, read(storage, layer, side)[:, :, :length])
                        storage.set_counted(layer, length)
            storage.set_counter(tokens)
            check_own_length(storage, tokens, "crop")

    def reorder(self, rows: Tensor | Sequence[int]) -> None:
        """Make row `i` of the batch a copy of row `rows[i]`. Rows may repeat or drop out."""
        storage = self._storage
        reorder_cache = own_method(storage, "reorder_cache")
        layers = _positions.attention_layers(storage)
        if not layers:
            return
        indices = row_indices(rows, batch=read(storage, layers[0], "keys").shape[0])
        if reorder_cache is not None:
            reorder_cache(indices)
            return
        for layer in layers:
            for side in SIDES:
                if (tensor := storage.get(layer, side)) is not None:
                    storage.put(layer, side, tensor.index_select(0, indices.to(tensor.device)))

    def reset(self) -> None:
        """Empty the cache, so that it can serve a new sequence of any batch size."""
        storage = self._storage
        reset = own_method(storage, "reset")
        with undone_on_error(storage.cache):
            for layer in _positions.attention_layers(storage):
                storage.set_eviction(layer, NO_EVICTION)
            if reset is not None:
                reset()
            # An override that relies on the inherited reset() keeps its tokens until 5.17.
            if reset is None or len(self):
                storage.clear()
            storage.set_counter(0)
            check_own_length(storage, 0, "reset")

    def __reduce__(self) -> tuple[Any, ...]:
        return view, (self._storage.cache,)

    def __repr__(self) -> str:
        return f"<view of {describe(self._storage.cache)}: {len(self)} layers>"


def view(cache: object) -> CacheView:
    """Open a dynamic cache, or a legacy tuple of (keys, values) pairs, which is read-only."""
    return cache if isinstance(cache, CacheView) else CacheView(cache)
