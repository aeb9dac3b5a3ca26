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
    probe = _sharing_tensors(cache)
    updated = (probe.update(keys[:, :, :1], values[:, :, :1], layer) for layer, (keys, values) in enumerate(like))
    return [(keys[:, :, :-1], values[:, :, :-1]) for keys, values in updated]


def _sharing_tensors(owner: Any) -> Any:
    """Copy a cache that never changes a tensor in place. quanto's tensors refuse deepcopy."""
    twin = copy.copy(owner)
    state = vars(twin)
    state.update({name: value.copy() for name, value in state.items() if type(value) in (list, dict)})
    if "layers" in state:
        state["layers"] = [copy.copy(layer) for layer in state["layers"]]
    if state.get("cache_processor"):
        state["cache_processor"] = _sharing_tensors(state["cache_processor"])
    return twin


def select(pairs: Iterable[Pair], *, rows: Any = slice(None), tokens: Any = slice(None)) -> list[Pair]:
    return [(keys[rows][:, :, tokens], values[rows][:, :, tokens]) for keys, values in pairs]
