"""Static caches as they were: allocated at once, written at `cache_position`, and as long as their non-zero keys."""

from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .._caches.common import decoder_config
from .._storage.static import StaticStorage
from ._refusals import refusal

_SHAPE = "_kvcompat_buffer_shape"  # The batch, heads, head size, dtype and device that the constructor was told.
ROOM = "_kvcompat_room"  # A sliding layer knows only the smaller of this and its window.
_EXPOSED = "_kvcompat_buffers_exposed"


def remember_shape(cache: Any, config: Any, batch: int, dtype: Any, device: Any) -> None:
    config = decoder_config(config, "StaticCache", 0)
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    vars(cache)[_SHAPE] = batch, heads, head_dim, dtype or torch.float32, device or "cpu"


def batch_size(cache: Any) -> int:
    buffer = getattr(cache.layers[0], "keys", None)
    if buffer is None and _SHAPE not in vars(cache):
        raise AttributeError("this static cache learns its batch size from the first tokens")
    return int(vars(cache)[_SHAPE][0] if buffer is None else len(buffer))


def expose_buffers(storage: StaticStorage) -> None:
    cache = storage.cache
    vars(cache)[_EXPOSED] = True
    if storage.holds_keys(0) and storage.raw(0, "keys") is None:
        if _SHAPE not in vars(cache):
            raise refusal("This static cache has no buffers before its first tokens", "Give it max_batch_size.")
        cache.early_initialization(*vars(cache)[_SHAPE])


# https://github.com/huggingface/transformers/pull/44181
def _counting_layers(cache: Any) -> list[Any]:
    """From 5.4 a static layer writes at a counter of its own."""
    kind = getattr(cache_utils, "StaticLayer", ())
    layers = getattr(cache, "layers", ()) if isinstance(cache, cache_utils.Cache) else ()
    return [layer for layer in layers if isinstance(layer, kind) and has_counter(layer)]


def has_counter(layer: Any) -> bool:
    return isinstance(getattr(layer, "cumulative_length", None), Tensor)


def _move(layer: Any, positions: Tensor) -> None:
    first = int(positions[0])
    if first != int(layer.get_seq_length()) and layer.is_sliding:
        raise refusal("A static sliding layer can only append", "Use kvcompat.static_cache, which can roll back.")
    if not layer.is_sliding:
        layer.cumulative_length.fill_(first)


def before_pass(cache: Any, positions: Tensor | None) -> None:
    """Set the counters from `cache_position`, or else from buffers that old code may have edited in place."""
    if positions is None and not getattr(cache, _EXPOSED, False):
        return
    for layer in _counting_layers(cache):
        if positions is not None:
            _move(layer, positions)
        elif layer.keys is not None and not layer.is_sliding:
            layer.cumulative_length.fill_(int(layer.keys[0, 0].any(-1).sum()))


def after_update(cache: Any, layer: int, positions: Tensor | None) -> None:
    """An old `update` writes into the buffers, and knows of no counter."""
    target = vars(cache).get("layers", ())[layer : layer + 1] if isinstance(cache, cache_utils.StaticCache) else ()
    if positions is not None and target and has_counter(target[0]) and not target[0].is_sliding:
        target[0].cumulative_length.copy_(positions[-1] + 1)
