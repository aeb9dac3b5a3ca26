"""`dynamic_cache`: a DynamicCache filled the same way on every release."""

import inspect
from collections.abc import Iterable
from typing import Any

from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from .._errors import unsupported
from .._storage import positions
from .._storage.base import Storage
from .._storage.detect import storage_for
from .._storage.layers import LayerStorage
from .._storage.own import OwnStorage
from .._storage.states import cloned
from .._storage.tuples import TupleStorage
from .._validate import check_pair, check_same_batch
from .._view import copies, history
from .._view.sides import read
from .._view.view import CacheView, EncoderDecoderView, view
from .common import check_config
from .held import HeldEncoderDecoderCache


def dynamic_cache(pairs: Iterable[Any] = (), *, config: Any = None) -> Any:
    """Make a stock DynamicCache that holds a copy of `pairs`: (keys, values) for each layer.

    `pairs` may also be a cache or a view, whose `seen_tokens` carries over. With the model's
    `config`, a release that has sliding-window layers uses them. An encoder-decoder's pairs give a cache with
    two halves, and a cache with other state than keys and values gives one of its own class.
    """
    is_cache = isinstance(pairs, CacheView) or type(pairs).__name__.endswith("Cache") or isinstance(pairs, Cache)
    source = view(list(pairs) if isinstance(pairs, Iterable) and not is_cache else pairs)
    if isinstance(source, EncoderDecoderView):
        return _both_halves(source)
    if _has_layers_of_other_kinds(source._storage):
        return cloned(source._storage.cache)
    cache = empty_cache(config, layers=len(source))
    _keep_sliding_layers(source._storage, cache)
    storage = storage_for(cache)
    # DynamicCache(pairs) fails to 4.44, drops the data to 4.49 and shifts it on 4.54-4.55.
    # https://github.com/huggingface/transformers/pull/36373
    for layer, (keys, values) in enumerate(source):
        check_pair(layer, keys, values)
        check_same_batch(layer, "keys", keys, source[0][0])
        if storage.holds_keys(layer) or keys.numel():
            storage.get(layer, "keys")  # Refuses a layer of another kind.
            _check_length_is_known(source._storage, storage, layer)
            cache.update(keys := copies.plain(keys), values := copies.plain(values), layer)
            if read(storage, layer, "keys") is keys:  # Up to 4.55 update() keeps the caller's tensors.
                storage.put(layer, "keys", keys.clone())
                storage.put(layer, "values", values.clone())
    positions.copy_counts(source._storage, storage)
    positions.copy_records(source._storage.cache, cache)
    if isinstance(source._storage, TupleStorage):
        positions.align_ends(storage)
        if tokens := positions.seen_tokens(storage):
            setattr(cache, positions.BARE_TOKENS, tokens)
    history.bring_up_to_date(storage)
    return cache


def _both_halves(source: EncoderDecoderView) -> Any:
    is_held = isinstance(source._whole, HeldEncoderDecoderCache) or not hasattr(cache_utils, "EncoderDecoderCache")
    kind = HeldEncoderDecoderCache if is_held else cache_utils.EncoderDecoderCache
    cache = kind(dynamic_cache(source.self_attention), dynamic_cache(source.cross_attention))
    # The constructor looks only at the layers of the decoder's half on some releases.
    cache.is_updated.update(dict.fromkeys(source.cross_attention.attention_layers, True))
    return cache


def _has_layers_of_other_kinds(source: Storage) -> bool:
    """Only a copy of the very same classes can stand in for these."""
    if isinstance(source, OwnStorage):
        return True
    if type(source) is not LayerStorage or all(map(source.holds_keys, range(source.slots()))):
        return False
    source.check_other_state("a copy")
    return True


def _keep_sliding_layers(source: Storage, cache: Any) -> None:
    """In a plain layer, what is left in a sliding window would be taken for the whole sequence."""
    windows = [source.window(layer) for layer in range(source.slots())]
    if any(windows) and not cache.layers:
        sliding, plain = cache_utils.DynamicSlidingWindowLayer, cache_utils.DynamicLayer
        cache.layers = [sliding(sliding_window=window) if window else plain() for window in windows]
        cache.layer_class_to_replicate = None


def _check_length_is_known(source: Storage, target: Storage, layer: int) -> None:
    window = target.window(layer) if layer < target.slots() else None
    if window and isinstance(source, TupleStorage) and source.stored(layer) == window - 1:
        raise unsupported(
            target.cache, f"the pair for layer {layer} may be the rest of a longer sequence; pass the cache itself"
        )
    if source.counted(layer) > source.stored(layer) and (not window or source.window(layer) != window):
        raise unsupported(source.cache, f"tokens have left layer {layer}, and the copy would not have its window")


def empty_cache(config: Any, layers: int = 0) -> DynamicCache:
    if config is None:
        return DynamicCache()
    check_config(config)
    expected = getattr(config, "num_hidden_layers", layers)
    if layers > expected:
        raise ValueError(f"got {layers} layers of keys and values for a model with {expected}")
    # DynamicCache takes a config from 4.56. Before, a sliding model stores every token.
    # https://github.com/huggingface/transformers/pull/40039
    return DynamicCache(config=config) if "config" in inspect.signature(DynamicCache).parameters else DynamicCache()
