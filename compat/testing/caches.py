"""Fills and reads caches through `update` alone, which every release has, as a check on the shims."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from transformers.cache_utils import DynamicCache

from .reference import Pair
from .weights import HEAD_DIM, KV_HEADS, LAYERS, seeded


def random_pairs(tokens: int, *, name: str = "cache", batch: int = 2, device: Any = "cpu") -> list[Pair]:
    drawn = seeded(name, LAYERS, 2, batch, KV_HEADS, tokens, HEAD_DIM).to(device)
    return [(keys.clone(), values.clone()) for keys, values in drawn]


def append(cache: Any, pairs: Iterable[Pair]) -> Any:
    for layer, (keys, values) in enumerate(pairs):
        cache.update(keys.clone(), values.clone(), layer)
    return cache


def stock_cache(pairs: Iterable[Pair]) -> Any:
    return append(DynamicCache(), pairs)


def seen_by_attention(cache: Any, like: Sequence[Pair]) -> list[Pair]:
    """Return what the next token would attend to, without changing the cache."""
    probe = copy.deepcopy(cache)
    updated = (probe.update(keys[:, :, :1], values[:, :, :1], layer) for layer, (keys, values) in enumerate(like))
    return [(keys[:, :, :-1], values[:, :, :-1]) for keys, values in updated]


def select(pairs: Iterable[Pair], *, rows: Any = slice(None), tokens: Any = slice(None)) -> list[Pair]:
    return [(keys[rows][:, :, tokens], values[rows][:, :, tokens]) for keys, values in pairs]
