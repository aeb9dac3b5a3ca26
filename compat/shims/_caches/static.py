"""`static_cache`: the release's own static cache, counting its tokens the same way on every release."""

import inspect
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from transformers import MODEL_MAPPING, cache_utils

from .._errors import unavailable
from .._release import MINOR
from .._storage.base import EVICTION_ATTRIBUTE, SIDES
from .._storage.detect import storage_for
from .._storage.lineage import layer_kind
from .._storage.static import StaticStorage
from .._validate import check_dtype, positive_count
from .common import WholeCacheMethods, check_only_attention, decoder_config

# On 4.38-4.40 a StaticCache is one layer, kept inside the model, and has no reset().
# https://github.com/huggingface/transformers/pull/30476
_STOCK: Any = getattr(cache_utils, "StaticCache", None)
_CAN_BE_PASSED = hasattr(_STOCK, "reset")

# No configuration or signature shows these. `kvcompat models` finds them. Each has its first and last minor.
_WRONG_ON_FIXED_BUFFERS = {
    "gpt_neo": ((4, 41), None, "it lines its local window up with the end of the buffer"),
    "recurrent_gemma": ((4, 41), None, "its layers keep the state of the sequence before"),
    "mllama_text_model": ((4, 45), (4, 45), "it attends to the empty part of the buffer"),
    "qwen2_vl": ((4, 47), (4, 51), "generate loses the positions of an image"),
    "qwen2_5_vl": ((4, 49), (4, 51), "generate loses the positions of an image"),
    "xlm-roberta-xl": ((4, 54), (4, 57), "it attends to the empty part of the buffer"),
}


class Wanted(NamedTuple):
    """What the caller asked for. From 4.56 transformers has no place for it."""

    batch_size: int
    dtype: torch.dtype | None
    device: torch.device | None

    def check(self, layer: int, side: str, tensor: Tensor) -> None:
        for name, wanted, found in zip(self._fields, self, (len(tensor), tensor.dtype, tensor.device), strict=True):
            if wanted not in (None, found):
                raise ValueError(f"layer {layer}: the cache was built for {name}={wanted}, and the {side} have {found}")


class CountingStaticCache(WholeCacheMethods, _STOCK if _CAN_BE_PASSED else cache_utils.Cache):  # type: ignore[misc]
    """Before 5.4 transformers counts non-zero keys, and needs to be told where each token goes."""

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, cache_kwargs: Any = None, **kwargs: Any
    ) -> Any:
        if not torch.compiler.is_compiling():
            if layer_idx not in self._kvcompat_used:
                self._first_use(layer_idx, key_states, value_states)
            # Once for each step, since reading the count waits for the GPU.
            if layer_idx == min(self._kvcompat_used):
                self._check_room(layer_idx, key_states, (cache_kwargs or {}).get("cache_position"))
        buffers = self._append(key_states, value_states, layer_idx, cache_kwargs, kwargs)
        # On many releases FlashAttention-2 gets no mask for an unpadded batch, and would attend to the free slots.
        if "flash" in (self._kvcompat_config._attn_implementation or ""):
            stored = storage_for(self).stored(layer_idx)
            return tuple(buffer[:, :, :stored] for buffer in buffers)
        return buffers

    def _append(self, key_states: Tensor, value_states: Tensor, layer_idx: int, cache_kwargs: Any, kwargs: Any) -> Any:
        if self._kvcompat_counts is None:
            return super().update(key_states, value_states, layer_idx, cache_kwargs, **kwargs)
        # Tensors throughout, so that a compiled model needs no graph break.
        count, cache_kwargs = self._kvcompat_counts[layer_idx], dict(cache_kwargs or {})
        if cache_kwargs.get("cache_position") is None:
            cache_kwargs["cache_position"] = count + torch.arange(key_states.shape[-2], device=key_states.device)
        updated = super().update(key_states, value_states, layer_idx, cache_kwargs)
        count.copy_(cache_kwargs["cache_position"][-1] + 1)
        return updated

    def _check_room(self, layer: int, keys: Tensor, positions: Tensor | None) -> None:
        # transformers would fail after it has counted the tokens, or on CUDA end the process.
        storage = cast(StaticStorage, storage_for(self))
        if not storage.holds_keys(layer):
            return
        is_placed = positions is not None and self._kvcompat_counts is not None
        end = int(positions[-1]) + 1 if positions is not None and is_placed else storage.stored(layer) + keys.shape[-2]
        if end > storage.capacity(layer):
            raise ValueError(f"the cache was built for max_tokens={storage.capacity(layer)}, and this step needs {end}")
        if len(keys) != (batch := len(storage.raw(layer, "keys"))):
            raise ValueError(f"the cache holds a batch of {batch}, and this step has {len(keys)}")

    def _has_other_layers(self) -> bool:
        return any(layer_kind(layer.__class__) not in ("static", "stateless") for layer in getattr(self, "layers", ()))

    # Only linear-attention layers themselves know their state.
    def crop(self, tokens: int) -> None:
        (_STOCK if self._has_other_layers() else WholeCacheMethods).crop(self, tokens)

    def reset(self) -> None:
        (_STOCK if self._has_other_layers() else WholeCacheMethods).reset(self)
        setattr(self, EVICTION_ATTRIBUTE, {})

    def _first_use(self, layer: int, keys: Tensor, values: Tensor) -> None:
        storage = cast(StaticStorage, storage_for(self))
        if storage.holds_keys(layer) and not storage.has(layer, "keys"):
            for side, tensor in zip(SIDES, (keys, values), strict=True):
                self._kvcompat_wanted.check(layer, side, tensor)
                storage.settle(layer, side, tensor)
        if self._kvcompat_counts is not None:
            self._kvcompat_counts[layer] = self._kvcompat_counts[layer].to(keys.device)
            torch._dynamo.mark_static_address(self._kvcompat_counts[layer])
        self._kvcompat_used.add(layer)

    def get_seq_length(self, layer_idx: int | None = 0, cache_position: Any = None) -> Any:
        counts = self._kvcompat_counts
        count = super().get_seq_length(layer_idx or 0) if counts is None else counts[layer_idx or 0]
        # From 5.4 this is the live counter, so a length that the caller saved would change.
        # https://github.com/huggingface/transformers/pull/44181
        return count.clone() if isinstance(count, Tensor) else count


def static_cache(
    config: Any,
    *,
    batch_size: int,
    max_tokens: int,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Any:
    """Make an empty StaticCache in which every attention layer has room for `max_tokens` tokens.

    Without `dtype` and `device` the cache follows the model.
    """
    batch_size, max_tokens = positive_count("batch_size", batch_size), positive_count("max_tokens", max_tokens)
    check_dtype(dtype)
    config = decoder_config(config, "StaticCache", max_tokens)
    if not _CAN_BE_PASSED:
        raise unavailable("StaticCache", "this release has none that can be passed to a model; they begin with 4.41")
    if not hasattr(cache_utils, "LinearAttentionLayer"):
        check_only_attention(config, "StaticCache")
    _check_model_places_tokens(config)
    _check_is_not_known_wrong(config.model_type)
    device = None if device is None else torch.empty(0, device=device).device  # "cuda" becomes "cuda:0".
    options = {"config": config, "max_cache_len": max_tokens}
    # The batch argument has had two names, and from 4.56 the sizes come from the first tokens.
    # https://github.com/huggingface/transformers/pull/32657
    arguments = inspect.signature(_STOCK.__init__).parameters
    if "offloading" not in arguments:
        options["batch_size" if "batch_size" in arguments else "max_batch_size"] = batch_size
        options |= {"device": device or "cpu", "dtype": dtype or torch.get_default_dtype()}
    cache = CountingStaticCache(**options)
    layers = getattr(cache, "layers", [])
    # Sliding layers are right only from 4.57, and cannot roll back. The model's mask applies the window.
    # https://github.com/huggingface/transformers/pull/40893
    for index, layer in enumerate(layers):
        if layer_kind(layer.__class__) == "static" and layer.is_sliding:
            layers[index] = cache_utils.StaticLayer(max_cache_len=max_tokens)
    has_counts = any(hasattr(layer, "cumulative_length") for layer in layers)
    counts = [torch.zeros((), dtype=torch.long, device=device) for _ in layers or cache.key_cache]
    cache._kvcompat_counts = None if has_counts else counts
    cache._kvcompat_wanted, cache._kvcompat_used = Wanted(batch_size, dtype, device), set()
    cache._kvcompat_config = config
    return cache


def _check_is_not_known_wrong(model_type: str) -> None:
    if model_type in _WRONG_ON_FIXED_BUFFERS:
        first, last, reason = _WRONG_ON_FIXED_BUFFERS[model_type]
        if first <= MINOR <= (last or MINOR):
            raise unavailable("StaticCache", f"{model_type} gives wrong logits on one, because {reason}")


def _check_model_places_tokens(config: Any) -> None:
    # On the list layout, a model that takes no cache_position attends to the empty part of the buffer.
    if hasattr(cache_utils, "StaticLayer") or type(config) not in MODEL_MAPPING:
        return
    kind = MODEL_MAPPING[type(config)]
    if isinstance(kind, type) and "cache_position" not in inspect.signature(kind.forward).parameters:  # type: ignore[attr-defined]
        raise unavailable("StaticCache", f"{kind.__name__} cannot use one yet")
