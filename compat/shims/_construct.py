"""Constructors that mean the same on every release."""

import inspect
from collections.abc import Iterable
from typing import Any

from transformers.cache_utils import Cache, DynamicCache

from . import _positions
from ._detect import storage_for
from ._errors import describe
from ._sides import read
from ._validate import check_pair, check_same_batch
from ._view import CacheView, view


def dynamic_cache(pairs: Iterable[Any] = (), *, config: Any = None) -> DynamicCache:
    """Make a stock DynamicCache that holds a copy of `pairs`: (keys, values) for each layer.

    `pairs` may also be a cache or a view, whose `seen_tokens` carries over. With the model's
    `config`, a release that has sliding-window layers uses them.
    """
    if not isinstance(pairs, Cache | CacheView) and isinstance(pairs, Iterable):
        pairs = list(pairs)
    source = view(pairs)
    cache = _empty_cache(config, layers=len(source))
    storage = storage_for(cache)
    # DynamicCache(pairs) fails to 4.44, drops the data to 4.49 and shifts it on 4.54-4.55.
    for layer, (keys, values) in enumerate(source):
        check_pair(layer, keys, values)
        check_same_batch(layer, "keys", keys, source[0][0])
        if storage.holds_keys(layer) or keys.numel():
            storage.get(layer, "keys")  # Refuses a layer of another kind.
            cache.update(keys, values, layer)
            if read(storage, layer, "keys") is keys:  # Up to 4.55 update() keeps the caller's tensors.
                storage.put(layer, "keys", keys.clone())
                storage.put(layer, "values", values.clone())
    _positions.copy_counts(source._storage, storage)
    return cache


def _empty_cache(config: Any, layers: int) -> DynamicCache:
    if config is None:
        return DynamicCache()
    if not hasattr(config, "to_dict"):
        raise TypeError(f"config must be a model's configuration, not {describe(config)}")
    expected = getattr(config, "num_hidden_layers", layers)
    if layers > expected:
        raise ValueError(f"got {layers} layers of keys and values for a model with {expected}")
    # DynamicCache takes a config from 4.56. Before, a sliding model stores every token.
    return DynamicCache(config=config) if "config" in inspect.signature(DynamicCache).parameters else DynamicCache()
