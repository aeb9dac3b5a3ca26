"""The old methods of a cache: lengths, tuples, cropping and batches."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from ..._storage import positions
from ..._storage.base import NO_EVICTION
from ..._storage.detect import storage_for
from ..._storage.lineage import cache_kind, halves, layer_kind, overrides
from ..._view.view import view
from ...port._tuples import fill, two_halves
from .._inspection.age import means_the_old
from .._inspection.call_sites import passes_a_literal
from .._inspection.callers import caller, note_caller
from .._inspection.restoring import restore
from . import static
from .lists import HAS_LAYERS, Entries, check_whole, clear_counter, counter, forget_edits, set_counter

Pair = tuple[Tensor, ...]


def _is_dynamic(cache: Any) -> bool:
    """Tell a cache whose layers the old code would recognise as growing lists."""
    kinds = {layer_kind(layer.__class__) for layer in vars(cache).get("layers", ())}
    return "layers" in vars(cache) and kinds <= {"dynamic", "quantized"} and cache_kind(cache.__class__) != "static"


def get_max_length(cache: Any, layer_idx: int | None = None) -> int | None:
    """Return None where there is no limit. A sliding window is none."""
    cache = (halves(cache) or (cache,))[0]
    if not HAS_LAYERS:
        limit: int | None = (getattr(cache, "get_max_cache_shape", None) or cache.get_max_length)()
        return limit
    layers = [layer for layer in vars(cache).get("layers", ()) if layer_kind(layer.__class__) in ("static", "custom")]
    asks = (getattr(layer, "get_max_length", None) or getattr(layer, "get_max_cache_shape", None) for layer in layers)
    limits = [limit for ask in asks if ask and (limit := ask()) is not None and limit >= 0]
    return max(limits, default=None)


def get_usable_length(cache: Any, new_seq_length: int, layer_idx: int | None = 0) -> int:
    own = next((name for name in ("get_max_length", "get_max_cache_shape") if overrides(cache, name)), None)
    length, limit = int(cache.get_seq_length(layer_idx or 0)), getattr(cache, own)() if own else get_max_length(cache)
    return length if limit is None or limit < 0 else min(length, limit - new_seq_length)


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
    static.before_pass(cache, None)
    length = Cache.get_seq_length(cache, *args, **kwargs)
    # From 5.4 this is the live counter.
    # https://github.com/huggingface/transformers/pull/44181
    return length.clone().reshape(()) if isinstance(length, Tensor) else length


def pairs(cache: Any) -> list[Pair]:
    if (both := halves(cache)) is not None:
        own, cross = map(pairs, both)
        return [first + second for first, second in zip(own, cross, strict=True)] if cross else own
    return [_pair(cache, layer) for layer in range(_length(cache))]


def _pair(cache: Any, layer: int) -> Pair:
    if "key_cache" in vars(cache):
        return cache.key_cache[layer], cache.value_cache[layer]
    if layer_kind(cache.layers[layer].__class__) == "custom":
        return cache.layers[layer].keys, cache.layers[layer].values
    return Entries(cache, "keys").get(layer), Entries(cache, "values").get(layer)


def _length(cache: Any) -> int:
    if "key_cache" in vars(cache):
        return len(cache.key_cache)
    return len(view(cache)) if _is_dynamic(cache) else len(cache)


def getitem(cache: Any, layer: int | slice) -> Any:
    note_caller("cache[i]")
    if isinstance(layer, slice):  # What a model returned used to be a tuple.
        return tuple(pairs(cache))[layer]
    count = _length((halves(cache) or (cache,))[0])
    if not -count <= layer < count:
        raise KeyError(f"the cache has {count} layers, and no layer {layer}")
    return pairs(cache)[layer] if halves(cache) else _pair(cache, layer % count)


def iterate(cache: Any) -> Iterator[Pair]:
    note_caller("iter(cache)")
    return iter(pairs(cache))


def length(cache: Any) -> int:
    # A cache built from a config has its layers before any tokens.
    if (count := _length(cache)) != Cache.__len__(cache):
        note_caller("len(cache)")
    return count


def _from_legacy_cache(cls: Any, past_key_values: Any = None) -> Any:
    return fill(cls(), _as_pairs(past_key_values))


def _two_halves(cls: Any, past_key_values: Any = None) -> Any:
    return two_halves(cls, _as_pairs(past_key_values))


def _as_pairs(past_key_values: Any) -> list[Any]:
    if isinstance(past_key_values, Cache):
        return pairs(past_key_values)
    return [] if past_key_values is None else list(past_key_values)


def crop(cache: Any, max_length: Any = None, *, maximum_length: Any = None, tokens_to_remove: Any = None) -> None:
    """Keep `max_length` tokens, so 0 empties the cache. A negative number removes that many."""
    cache = (halves(cache) or (cache,))[0]
    stored = int(cache.get_seq_length())
    if tokens_to_remove is not None:
        return Cache.crop(cache, tokens_to_remove)  # type: ignore[no-any-return]
    kept = int(maximum_length if max_length is None else max_length)
    if kept == 0 and stored and not _means_to_empty():
        return Cache.crop(cache, 0)  # type: ignore[no-any-return]
    if -stored < kept < 0 and any(cache.is_sliding):
        return Cache.crop(cache, kept)  # type: ignore[no-any-return]
    kept = max(stored + kept, 0) if kept < 0 else kept
    if kept >= stored:
        return None
    if not _is_dynamic(cache):
        return Cache.crop(cache, kept - stored)  # type: ignore[no-any-return]
    storage = storage_for(cache)
    storage.check_whole_cache("crop()")
    layers = positions.attention_layers(storage)
    for layer in layers:
        check_whole(storage, layer)
    for layer in layers:
        storage.cut(layer, min(kept, storage.stored(layer)))
        storage.set_eviction(layer, NO_EVICTION)
    return clear_counter(cache)


def _means_to_empty() -> bool:
    """From 5.14 the number is of the tokens to remove. Nobody writes a literal 0 for that."""
    frame = caller()
    return passes_a_literal(frame, "crop") or means_the_old(frame, (5, 14), "crop(0)")


def reset(cache: Any) -> None:
    # From 4.54 to 5.17 a dynamic cache's own reset() keeps the length.
    # https://github.com/huggingface/transformers/pull/48809
    if _is_dynamic(cache):
        storage_for(cache).clear()
    else:
        Cache.reset(cache)
    forget_edits(cache)


def batch_split(cache: Any, full_batch_size: int, split_size: int, num_hidden_layers: Any = None) -> list[Any]:
    rows = [slice(start, start + split_size) for start in range(0, full_batch_size, split_size)]
    splits = [fill(DynamicCache(), [(keys[part], values[part]) for keys, values in pairs(cache)]) for part in rows]
    for split in splits:
        set_counter(split, cache._seen_tokens if "key_cache" in vars(cache) else counter(cache))
    return splits


def from_batch_splits(cls: Any, splits: Sequence[Any], num_hidden_layers: Any = None) -> Any:
    layers = zip(*map(pairs, splits), strict=True)
    return fill(cls(), [[torch.cat(side) for side in zip(*layer, strict=True)] for layer in layers])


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
    methods = {**lengths, **tuples, "crop": crop, "from_legacy_cache": classmethod(_from_legacy_cache)}
    if "query_length" in inspect.signature(Cache.get_mask_sizes).parameters:
        restore(Cache, get_mask_sizes=get_mask_sizes)
        restore(cache_utils.StaticCache, get_seq_length=static_length)
    restore(Cache, **methods, __len__=length, reset=reset, get_usable_length=get_usable_length)
    restore(Cache, max_cache_len=_static_only("max_cache_len", get_max_length))
    restore(Cache, **{name: _static_only(name, static.batch_size) for name in ("max_batch_size", "batch_size")})
    restore(DynamicCache, batch_split=batch_split, from_batch_splits=classmethod(from_batch_splits))
    # These two classes have versions of their own in some releases.
    both = cache_utils.EncoderDecoderCache
    for owner in (DynamicCache, both):
        restore(owner, **{name: method for name, method in methods.items() if name in vars(owner)})
    restore(both, from_legacy_cache=classmethod(_two_halves))
    restore(both, __len__=lambda cache: _length(cache.self_attention_cache))
