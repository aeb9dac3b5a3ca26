"""`view`: one interface to a cache, whichever release made it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from .._errors import describe, unsupported
from .._storage import positions
from .._storage.detect import storage_for
from .._storage.lineage import halves
from .._storage.quantized import QuantizedForm, QuantizedStorage
from .._validate import check_pair, same_but_for_tokens, token_count
from . import history, operations
from .operations import undone_on_error
from .overrides import own_method
from .sides import SideList, check_write, layer_index, read, write, write_plain


class CacheView:
    """A live window on a cache. It keeps nothing itself, so all views of one cache agree."""

    # With slots, a misspelt assignment is an error instead of a lost write.
    __slots__ = ("_storage",)

    def __init__(self, cache: object) -> None:
        self._storage = storage_for(cache)

    def __len__(self) -> int:
        return self._storage.written("keys")

    def __getitem__(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return the stored keys and values, each [batch, kv_heads, tokens, head_dim], dequantized."""
        if type(layer) is int and layer >= 0 and (pair := self._storage.plain(layer)):
            return pair
        layer = layer_index(layer, len(self))
        return read(self._storage, layer, "keys"), read(self._storage, layer, "values")

    def __setitem__(self, layer: int, pair: tuple[Tensor, Tensor]) -> None:
        """Replace a layer, or add the next one. Fewer tokens is an eviction, so `seen_tokens` stays."""
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"layer {layer}: expected a (keys, values) pair")
        keys, values = pair
        if type(layer) is int and layer >= 0 and (old := self._storage.plain(layer)):
            old_tokens, tokens = lengths = same_but_for_tokens(old[0], keys)
            is_valid = 0 <= tokens <= old_tokens and same_but_for_tokens(old[1], values) == lengths
            if is_valid and write_plain(self._storage, layer, keys, values, old[0], tokens < old_tokens):
                return
        layer = layer_index(layer, len(self), may_append=True)
        check_write(self._storage, layer, "keys", keys)
        check_write(self._storage, layer, "values", values)
        check_pair(layer, keys, values)
        values = self._storage.protected(layer, "values", values)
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

    @property
    def attention_layers(self) -> list[int]:
        """The indices of the layers that hold ordinary keys and values, which can be read and written."""
        self._storage.check_readable()
        return positions.attention_layers(self._storage)

    def to_tuple(self) -> tuple[tuple[Tensor, ...], ...]:
        """Return the stored tensors as a legacy cache."""
        positions.check_fits_a_tuple(self._storage)
        return self._as_tuple()

    def _as_tuple(self) -> tuple[tuple[Tensor, ...], ...]:
        storage = self._storage
        if storage.has_other_state():
            raise unsupported(storage.cache, "a tuple cannot hold the state of its layers without ordinary keys")
        if any(storage.counted(layer) > storage.stored(layer) for layer in positions.attention_layers(storage)):
            raise unsupported(storage.cache, "tokens have left its window, and a tuple cannot say how many")
        return tuple(self)

    def stored_tokens(self, layer: int = 0) -> int:
        """Count the tokens that a layer holds: 0 if the model has not reached it yet."""
        if isinstance(layer, SupportsIndex) and operator.index(layer) >= len(self):
            return 0
        return self._storage.stored(layer_index(layer, len(self)))

    @property
    def seen_tokens(self) -> int:
        """The number of tokens processed, which is the next position."""
        return positions.seen_tokens(self._storage)

    @seen_tokens.setter
    def seen_tokens(self, tokens: int) -> None:
        self._storage.check_writable()
        positions.set_seen_tokens(self._storage, token_count("seen_tokens", tokens))
        history.bring_up_to_date(self._storage)

    @property
    def max_tokens(self) -> int | None:
        """The number of tokens that the cache can process, or None when unbounded."""
        return self._storage.max_tokens()

    def quantized(self, layer: int) -> QuantizedForm:
        """Return a quantized layer as it is stored, without dequantizing it."""
        if not isinstance(self._storage, QuantizedStorage):
            raise unsupported(self._storage.cache, "it is not quantized")
        return self._storage.form(layer_index(layer, len(self)))

    def truncate(self, tokens: int) -> None:
        """Roll back to the state after the first `tokens` tokens."""
        storage, tokens = self._storage, token_count("tokens", tokens)
        storage.check_writable()
        if tokens == 0:
            if storage.has_other_state() or len(self) or storage.counter():
                self.reset()
            return
        operations.roll_back(storage, tokens)

    def reorder(self, rows: Tensor | Sequence[int]) -> None:
        """Make row `i` of the batch a copy of row `rows[i]`. Rows may repeat or drop out."""
        operations.reorder(self._storage, rows)

    def reset(self) -> None:
        """Empty the cache, so that it can serve a new sequence."""
        operations.reset(self._storage)
        history.untrack(self._storage.cache)

    def __reduce__(self) -> tuple[Any, ...]:
        return view, (self._storage.cache,)

    def __repr__(self) -> str:
        return f"<view of {describe(self._storage.cache)}: {self._storage.slots() and len(self)} layers>"


class EncoderDecoderView(CacheView):
    """Reads, writes and counts are the decoder's. `reorder` and `reset` act on both halves."""

    __slots__ = ("_whole", "cross_attention", "self_attention")

    def __init__(self, cache: object, own: object, cross: object) -> None:
        super().__init__(own)
        self._whole, self.self_attention, self.cross_attention = cache, CacheView(own), CacheView(cross)
        self.cross_attention._storage.filled_flags = getattr(cache, "is_updated", None)

    def _as_tuple(self) -> tuple[tuple[Tensor, ...], ...]:
        own, cross = self.self_attention._as_tuple(), self.cross_attention._as_tuple()
        if len(own) != len(cross):
            raise unsupported(self._whole, f"its halves have {len(own)} and {len(cross)} layers")
        return tuple(first + second for first, second in zip(own, cross, strict=True))

    def _on_both(self, name: str, operation: Callable[[CacheView], None]) -> None:
        self._storage.check_writable()
        own_method(self.cross_attention._storage, name)  # Refuses before the first half has changed.
        with undone_on_error(self._storage.cache):
            operation(self.self_attention)
            operation(self.cross_attention)

    def reorder(self, rows: Tensor | Sequence[int]) -> None:
        self._on_both("reorder_cache", lambda half: half.reorder(rows))

    def reset(self) -> None:
        self._on_both("reset", CacheView.reset)

    def __reduce__(self) -> tuple[Any, ...]:
        return view, (self._whole,)


def view(cache: object) -> CacheView:
    """Open a cache, or a legacy tuple of (keys, values) pairs, which is read-only."""
    if isinstance(cache, CacheView):
        return cache
    both = halves(cache)
    return CacheView(cache) if both is None else EncoderDecoderView(cache, *both)
