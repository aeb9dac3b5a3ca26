"""`ListCache`: a base class for caches written against `key_cache` lists."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .._errors import unsupported
from .._probes import name_of_caller
from .._storage.base import filled, other_tensors
from .._storage.lineage import overrides
from . import own_evictions
from .old_methods import POSES_AS_STATIC, adapt_length, adapt_update, is_adapted

_BASES: Any = (cache_utils.DynamicCache, cache_utils.StaticCache) if POSES_AS_STATIC else (cache_utils.DynamicCache,)
# Until 4.40 assisted generation rolls back by copying the items, and goes on with a plain cache.
_ROLLS_BACK_BY_COPYING = not hasattr(cache_utils.DynamicCache, "crop")


class _Layer:
    """What transformers looks for in `cache.layers`, from 4.54."""

    is_sliding = is_compileable = supports_early_init = False
    is_croppable = is_initialized = True

    def __init__(self, cache: "ListMethods", index: int) -> None:
        self._cache, self._index = cache, index

    keys = property(
        lambda self: self._cache.key_cache[self._index],
        lambda self, tensor: self._cache.key_cache.__setitem__(self._index, tensor),
    )
    values = property(
        lambda self: self._cache.value_cache[self._index],
        lambda self, tensor: self._cache.value_cache.__setitem__(self._index, tensor),
    )

    def get_seq_length(self) -> int:
        return int(self._cache.get_seq_length(self._index))


class _LayersAttribute:
    """Unlike a property, this leaves a subclass free to have a `layers` of its own."""

    def __get__(self, cache: Any, owner: type) -> list[_Layer]:
        return [] if cache is None else [_Layer(cache, index) for index in range(len(cache))]


class ListMethods(*_BASES):  # type: ignore[misc]
    """What any release calls on a cache, written for two lists."""

    _kvcompat_lists = True
    is_compileable = offloading = False
    is_croppable = True
    cache_processor = layer_class_to_replicate = None
    # These hide the read-only properties of 4.54-4.55.
    # https://github.com/huggingface/transformers/pull/39106
    key_cache: list[Any] = []  # noqa: RUF012
    value_cache: list[Any] = []  # noqa: RUF012
    _seen_tokens = 0

    def __init__(self) -> None:
        self.key_cache, self.value_cache, self._seen_tokens = [], [], 0

    @adapt_update
    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, cache_kwargs: Any = None) -> Any:
        if layer_idx == 0:
            self._seen_tokens += key_states.shape[-2]
        for entries, new in ((self.key_cache, key_states), (self.value_cache, value_states)):
            entries.extend(new.new_empty(0) for _ in range(len(entries), layer_idx + 1))
            old = filled(entries[layer_idx])
            entries[layer_idx] = new if old is None else torch.cat([old, new], -2)
        return self.key_cache[layer_idx], self.value_cache[layer_idx]

    @property
    def seen_tokens(self) -> int:
        return self._seen_tokens

    @seen_tokens.setter
    def seen_tokens(self, tokens: int) -> None:
        self._seen_tokens = tokens

    layers = _LayersAttribute()
    is_sliding = is_linear = is_dummy = property(lambda self: [False] * len(self))

    def __len__(self) -> int:
        return len(self.key_cache)

    def __getitem__(self, layer_idx: int) -> tuple[Tensor, Tensor]:
        if _ROLLS_BACK_BY_COPYING and name_of_caller() == "_crop_past_key_values" and overrides(self, "update"):
            raise unsupported(self, "assisted generation would go on without it")
        return self.key_cache[layer_idx], self.value_cache[layer_idx]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.key_cache, self.value_cache, strict=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} layers>"

    @adapt_length
    def get_seq_length(self, layer_idx: int | None = 0) -> int:
        keys = filled(self.key_cache[layer_idx or 0]) if (layer_idx or 0) < len(self.key_cache) else None
        return 0 if keys is None else int(keys.shape[-2])

    def get_max_length(self) -> int | None:
        return None

    def get_max_cache_shape(self, layer_idx: int = 0) -> int | None:
        return self.get_max_length()

    def get_usable_length(self, new_seq_length: int, layer_idx: int | None = 0) -> int:
        length, limit = int(self.get_seq_length(layer_idx)), self.get_max_cache_shape()
        return length if limit is None else min(length, limit - new_seq_length)

    def get_mask_sizes(self, query: Tensor | int, layer_idx: int = 0) -> tuple[int, int]:
        return self.get_seq_length() + (query if isinstance(query, int) else len(query)), 0

    def _change_each(self, change: Callable[[Tensor], Tensor]) -> None:
        for entries in (self.key_cache, self.value_cache):
            entries[:] = [entry if filled(entry) is None else change(entry) for entry in entries]

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._change_each(lambda tensor: tensor.index_select(0, beam_idx.to(tensor.device)))

    def batch_select_indices(self, indices: Any) -> None:
        self._change_each(lambda tensor: tensor[indices])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._change_each(lambda tensor: tensor.repeat_interleave(repeats, 0))

    def crop(self, max_length: int) -> None:
        """Keep that many tokens, or if negative remove that many. 0 does nothing, as `generate` expects."""
        surplus = int(self.get_seq_length() - max_length if max_length > 0 else -max_length)
        if surplus > 0:
            self._change_each(lambda tensor: tensor[..., :-surplus, :])
            self._seen_tokens = max(self._seen_tokens - surplus, 0)

    def reset(self) -> None:
        ListMethods.__init__(self)

    def to_legacy_cache(self) -> Any:
        return self if POSES_AS_STATIC else tuple(self)

    @classmethod
    def from_legacy_cache(cls, past_key_values: Iterable[Any] | None = None) -> Any:
        cache = cls()
        for layer, (keys, values) in enumerate(past_key_values or ()):
            cache.update(keys, values, layer)
        return cache


class ListCache(ListMethods):
    """A DynamicCache as 4.37 had it: `key_cache` and `value_cache` lists, `_seen_tokens`, a four-argument update."""

    _kvcompat_notice_evictions = own_evictions.between_updates

    def __new__(cls, *args: Any, **kwargs: Any) -> "ListCache":
        # Here, because a subclass from the time of 4.37 need not call super().__init__().
        cache = object.__new__(cls)
        if isinstance(cache, torch.nn.Module):
            torch.nn.Module.__init__(cache)
        ListCache.__init__(cache)
        return cache

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, adapt in {"update": adapt_update, "get_seq_length": adapt_length}.items():
            if not is_adapted(getattr(cls, name)):
                setattr(cls, name, adapt(getattr(cls, name)))

    def _check_nothing_stays_behind(self, method: str, *, rows: bool = True, tokens: bool = True) -> None:
        """An override sees to its own state. Tensors that have neither the rows nor the tokens are constants."""
        keys = next((keys for keys in map(filled, self.key_cache) if keys is not None and keys.ndim == 4), None)
        if keys is None or overrides(self, method):
            return
        batch, heads, stored, _ = keys.shape

        def is_state(tensor: Tensor) -> bool:
            has_tokens = stored in tensor.shape and (batch in tensor.shape or (tokens and tensor.ndim == 1))
            return has_tokens or (rows and batch > 1 and tensor.shape[:1] in ((batch,), (batch * heads,)))

        if names := other_tensors(self, ("key_cache", "value_cache"), is_state):
            raise unsupported(self, f"it also holds `{names[0]}`, so it needs a {method}() of its own")

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._check_nothing_stays_behind("reorder_cache", tokens=False)
        super().reorder_cache(beam_idx)

    def batch_select_indices(self, indices: Any) -> None:
        self._check_nothing_stays_behind("batch_select_indices", tokens=False)
        super().batch_select_indices(indices)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._check_nothing_stays_behind("batch_repeat_interleave", tokens=False)
        super().batch_repeat_interleave(repeats)

    def crop(self, max_length: int) -> None:
        if max_length < 0 or 0 < max_length < self.get_seq_length():
            self._check_nothing_stays_behind("crop", rows=False)
        super().crop(max_length)

    def reset(self) -> None:
        self._check_nothing_stays_behind("reset")
        super().reset()
