"""Notices that a `ListCache` subclass has dropped tokens, so that it reports its history as any evicted cache does."""

from typing import Any

from torch import Tensor

from .._storage import positions
from .._storage.base import NO_EVICTION, filled, other_tensors
from .._storage.detect import storage_for
from .._storage.lineage import original_class
from .._storage.subclasses import looks_like_tokens
from .._view import history

# `_seen_tokens`, the tokens seen, one number of each key of the first layer, and each layer's length.
_LAST_PASS = "_kvcompat_last_pass"


def _keys(cache: Any, layer: int) -> Tensor | None:
    keys = filled(cache.key_cache[layer]) if layer < len(cache.key_cache) else None
    return keys if keys is not None and keys.ndim == 4 else None


def seen_by(cache: Any, layer: int) -> int:
    keys = _keys(cache, layer)
    if keys is None:
        return 0
    is_evicted = type(cache) is not original_class(cache)
    return int(keys.shape[2]) + (storage_for(cache).eviction(layer).tokens if is_evicted else 0)


def _lists_are_all_it_holds(cache: Any, layer: int, stored: int) -> bool:
    """One with a maximum length counts positions within itself, as sink caches did."""
    if cache.get_max_length() is not None:
        return False
    counted = int(history.with_stored_length(cache, cache.get_seq_length, layer))
    known = storage_for(cache).known_state
    return counted == stored or (counted > stored and not other_tensors(cache, known, looks_like_tokens))


def after_update(cache: Any, layer: int, seen: int, returned: Any) -> None:
    """`seen` counts the tokens that the layer has been given."""
    if (keys := _keys(cache, layer)) is None:
        return
    if seen_by(cache, layer) < seen and _lists_are_all_it_holds(cache, layer, keys.shape[2]):
        storage, whole = storage_for(cache), returned[0]
        before = storage.eviction(layer)
        is_whole = whole.ndim == 4 and whole.shape[2] + before.tokens == seen and whole.dtype == keys.dtype
        left = positions.what_is_left(before, whole, keys) if is_whole else NO_EVICTION
        positions.note_lag(storage, layer, seen, keys.shape[2], left)
        history.track(storage)
    if layer == 0:
        vars(cache)[_LAST_PASS] = cache._seen_tokens, seen_by(cache, 0), keys.detach()[:, 0, :, 0].clone(), {}
    if last := vars(cache).get(_LAST_PASS):
        last[3][layer] = keys.shape[2]


def between_updates(cache: Any) -> None:
    """Lists that were shortened while `_seen_tokens` stayed have had an eviction, unless they lost only their end."""
    last, first = vars(cache).get(_LAST_PASS), _keys(cache, 0)
    if last is None or first is None or last[0] != cache._seen_tokens:
        return
    _, seen, old, lengths = last
    if not any((keys := _keys(cache, layer)) is not None and keys.shape[2] < was for layer, was in lengths.items()):
        return
    del vars(cache)[_LAST_PASS]
    stored, now = first.shape[2], first[:, 0, :, 0].to(old)
    is_rolled_back = stored < old.shape[1] and all((old[:, :stored] == row).all(1).any() for row in now)
    if not is_rolled_back and _lists_are_all_it_holds(cache, 0, stored):
        storage = storage_for(cache)
        for layer in filter(lengths.__contains__, positions.attention_layers(storage)):
            if positions.seen_by_layer(storage, layer) < seen:
                positions.note_lag(storage, layer, seen, storage.stored(layer), NO_EVICTION)
                history.track(storage)
