"""Gives every cache its old methods, and notes where old code uses them."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from ..._storage.lineage import halves
from ...port import _cache_methods as old
from ...port import _static
from ...port._cache_methods import (
    Pair,
    batch_split,
    from_batch_splits,
    from_legacy_cache,
    get_max_length,
    get_usable_length,
    layer_count,
    pairs,
    reset,
)
from ...port._lists import HAS_LAYERS
from ...port._tuples import two_halves
from .._inspection.age import means_the_old
from .._inspection.call_sites import passes_a_literal
from .._inspection.callers import caller, note_caller
from .._inspection.restoring import restore


def _static_only(name: str, read: Any) -> property:
    def get(cache: Any) -> Any:
        if get_max_length(cache) is None:
            raise AttributeError(f"a {type(cache).__name__} has no {name}")
        return read(cache)

    return property(get)


def get_mask_sizes(cache: Any, cache_position: Any = None, layer_idx: int = 0, *, query_length: Any = None) -> Any:
    query = query_length if cache_position is None else cache_position
    return Cache.get_mask_sizes(cache, len(query) if isinstance(query, Tensor) else query, layer_idx)


def static_length(cache: Any, *args: Any, **kwargs: Any) -> Any:
    _static.before_pass(cache, None)
    length = Cache.get_seq_length(cache, *args, **kwargs)
    # From 5.4 this is the live counter.
    # https://github.com/huggingface/transformers/pull/44181
    return length.clone().reshape(()) if isinstance(length, Tensor) else length


def getitem(cache: Any, layer: int | slice) -> Any:
    note_caller("cache[i]")
    return old.getitem(cache, layer)


def iterate(cache: Any) -> Iterator[Pair]:
    note_caller("iter(cache)")
    return iter(pairs(cache))


def length(cache: Any) -> int:
    # A cache built from a config has its layers before any tokens.
    if (count := layer_count(cache)) != Cache.__len__(cache):
        note_caller("len(cache)")
    return count


def _two_halves(cls: Any, past_key_values: Any = None) -> Any:
    return two_halves(cls, old.as_pairs(past_key_values))


def crop(cache: Any, max_length: Any = None, *, maximum_length: Any = None, tokens_to_remove: Any = None) -> None:
    cache, kept = (halves(cache) or (cache,))[0], maximum_length if max_length is None else max_length
    if tokens_to_remove is not None:
        Cache.crop(cache, tokens_to_remove)
    elif int(kept) == 0 and cache.get_seq_length() and not _means_to_empty():
        Cache.crop(cache, 0)
    else:
        old.crop(cache, kept)


def _means_to_empty() -> bool:
    """From 5.14 the number is of the tokens to remove. Nobody writes a literal 0 for that."""
    frame = caller()
    return passes_a_literal(frame, "crop") or means_the_old(frame, (5, 14), "crop(0)")


def install() -> None:
    if not HAS_LAYERS:
        if not hasattr(Cache, "get_max_length"):
            restore(Cache, get_max_length=get_max_length)
        # https://github.com/huggingface/transformers/pull/34746
        if hasattr(DynamicCache, "from_batch_splits"):  # On 4.45-4.46 it takes the keys for the values.
            restore(DynamicCache, from_batch_splits=classmethod(from_batch_splits))
        return
    lengths = {"get_max_length": get_max_length, "get_max_cache_shape": get_max_length}
    tuples = {"__getitem__": getitem, "__iter__": iterate, "to_legacy_cache": lambda cache: tuple(pairs(cache))}
    methods = {**lengths, **tuples, "crop": crop, "from_legacy_cache": classmethod(from_legacy_cache)}
    if "query_length" in inspect.signature(Cache.get_mask_sizes).parameters:
        restore(Cache, get_mask_sizes=get_mask_sizes)
        restore(cache_utils.StaticCache, get_seq_length=static_length)
    restore(Cache, **methods, __len__=length, reset=reset, get_usable_length=get_usable_length)
    restore(Cache, max_cache_len=_static_only("max_cache_len", get_max_length))
    restore(Cache, **{name: _static_only(name, _static.batch_size) for name in ("max_batch_size", "batch_size")})
    restore(DynamicCache, batch_split=batch_split, from_batch_splits=classmethod(from_batch_splits))
    # These two classes have versions of their own in some releases.
    both = cache_utils.EncoderDecoderCache
    for owner in (DynamicCache, both):
        restore(owner, **{name: method for name, method in methods.items() if name in vars(owner)})
    restore(both, from_legacy_cache=classmethod(_two_halves))
    restore(both, __len__=lambda cache: layer_count(cache.self_attention_cache))
