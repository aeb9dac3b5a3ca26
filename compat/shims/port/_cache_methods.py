"""The old methods of a cache: lengths, tuples, cropping and batches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache

from .._storage import positions
from .._storage.base import NO_EVICTION
from .._storage.detect import storage_for
from .._storage.lineage import cache_kind, halves, layer_kind, overrides
from .._view.view import view
from ._lists import HAS_LAYERS, Entries, check_whole, clear_counter, counter, forget_edits, set_counter
from ._tuples import fill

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


def pairs(cache: Any) -> list[Pair]:
    if (both := halves(cache)) is not None:
        own, cross = map(pairs, both)
        return [first + second for first, second in zip(own, cross, strict=True)] if cross else own
    return [_pair(cache, layer) for layer in range(layer_count(cache))]


def _pair(cache: Any, layer: int) -> Pair:
    if "key_cache" in vars(cache):
        return cache.key_cache[layer], cache.value_cache[layer]
    if layer_kind(cache.layers[layer].__class__) == "custom":
        return cache.layers[layer].keys, cache.layers[layer].values
    return Entries(cache, "keys").get(layer), Entries(cache, "values").get(layer)


def layer_count(cache: Any) -> int:
    if "key_cache" in vars(cache):
        return len(cache.key_cache)
    return len(view(cache)) if _is_dynamic(cache) else len(cache)


def getitem(cache: Any, layer: int | slice) -> Any:
    if isinstance(layer, slice):  # What a model returned used to be a tuple.
        return tuple(pairs(cache))[layer]
    count = layer_count((halves(cache) or (cache,))[0])
    if not -count <= layer < count:
        raise KeyError(f"the cache has {count} layers, and no layer {layer}")
    return pairs(cache)[layer] if halves(cache) else _pair(cache, layer % count)


def from_legacy_cache(cls: Any, past_key_values: Any = None) -> Any:
    return fill(cls(), as_pairs(past_key_values))


def as_pairs(past_key_values: Any) -> list[Any]:
    if isinstance(past_key_values, Cache):
        return pairs(past_key_values)
    return [] if past_key_values is None else list(past_key_values)


def crop(cache: Any, max_length: Any = None, *, maximum_length: Any = None) -> None:
    """Keep `max_length` tokens, so 0 empties the cache. A negative number removes that many."""
    cache = (halves(cache) or (cache,))[0]
    stored = int(cache.get_seq_length())
    kept = int(maximum_length if max_length is None else max_length)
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
