"""One call of a decoder under the hooks.

Callers go on describing the whole sequence. After an eviction, each layer gets a mask for the slots that it has.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache

from .._errors import unsupported
from .._find import KEYWORDS, LENGTHS, OLDEST_KEYWORD, find_cache
from .._storage import positions
from .._storage.offloaded import OffloadedStorage
from .._storage.static import StaticStorage
from .._view.overrides import check_only_keys_and_values
from .._view.view import CacheView, view
from . import generation, masks
from .backends import FLASH, attends_like, masks_like
from .decoders import call_with_rotation, sliding_window
from .flash_faults import correct_positions
from .padding import UNKNOWN, Padding
from .step import AttentionStep, kept_indices

Policy = Callable[[AttentionStep], Any]

_FAILED = "_kvcompat_failed_at"


class ForwardPass:
    def __init__(self, decoder: Any, inputs: dict[str, Any] | None) -> None:
        """`inputs` are the decoder's, and are corrected in place. None stands for a layer that is called by itself."""
        self.decoder = decoder
        self.cache: Any = None  # What the model should hand back, where it would otherwise make a tuple.
        self.tokens = 0  # The length of the whole sequence, if the pass began with an evicted cache.
        self._kv: CacheView | None = None
        self._failure: TypeError | None = None
        self._implementation = decoder.config._attn_implementation
        self._masks_like = masks_like(self._implementation)
        self._is_prefill, self._is_checked, self._window = True, False, sliding_window(decoder.config)
        self._padding = Padding(UNKNOWN if inputs is None else inputs.get("attention_mask"))
        self._generation = None if inputs is None else generation.claim_step(decoder)
        if inputs is not None and isinstance(cache := find_cache((), inputs), Cache):
            self.cache = cache
            if self._open(cache, 0):
                self._continue_sequence(view(cache), inputs)
        self._has_begun = False

    def mark_failed(self) -> None:
        """Some layers may have the new tokens. The mark holds until the cache is reset or truncated."""
        if self._kv is not None and self._has_begun and not isinstance(self._kv._storage, StaticStorage):
            setattr(self._kv._storage.cache, _FAILED, _counts(self._kv))

    def _open(self, cache: Any, layer: int) -> bool:
        """Tell whether the cache has had an eviction."""
        self._kv = view(cache)
        if _FAILED in vars(cache):
            if any(counts := vars(cache)[_FAILED]) and counts == _counts(self._kv):
                raise unsupported(cache, "a pass failed half way through it; empty it with view(cache).reset()")
            del vars(cache)[_FAILED]
        is_evicted = positions.has_evictions(self._kv._storage)
        self._is_prefill = not is_evicted and not self._kv.stored_tokens(layer)
        return is_evicted

    def _check_evictable(self, kv: CacheView, tokens: int) -> None:
        storage, implementation = kv._storage, self._implementation
        if isinstance(storage, (StaticStorage, OffloadedStorage)):
            raise unsupported(storage.cache, "tokens can be evicted from dynamic and quantized caches only")
        if self._masks_like is None:
            raise unsupported(
                storage.cache,
                f"eviction needs a back end that takes the mask of eager, sdpa or FlashAttention, not {implementation}",
            )
        if self._window is not None and tokens >= self._window:
            raise unsupported(
                storage.cache,
                f"after an eviction the sequence must stay below the sliding window of {self._window} tokens",
            )
        if getattr(self.decoder.config, "is_causal", True) is False:
            raise unsupported(storage.cache, "eviction needs causal attention")
        if not self._padding.is_known:
            raise unsupported(storage.cache, f"an eviction cannot be followed, since {UNKNOWN}")
        check_only_keys_and_values(storage, "an eviction")
        if self._generation is None:
            generation.check_generate_is_hooked(self.decoder, storage.cache)
        else:
            self._generation.note_eviction(storage)
        self._is_checked = True

    def _continue_sequence(self, kv: CacheView, inputs: dict[str, Any]) -> None:
        given = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs.get("inputs_embeds")
        if given is None:
            return  # The model has its own error for this.
        storage, seen, stored, new = kv._storage, kv.seen_tokens, kv.stored_tokens(0), given.shape[1]
        self.tokens = seen + new
        self._check_evictable(kv, self.tokens)
        for layer in range(self.decoder.config.num_hidden_layers):
            if not storage.eviction(layer).at_position <= positions.seen_by_layer(storage, layer) == seen:
                raise unsupported(
                    storage.cache, f"layer {layer} is out of step, as after a crop; use view(cache).reset()"
                )
        if (mask := inputs.get("attention_mask")) is not None and mask.shape[1] != self.tokens:
            raise ValueError(
                f"the attention mask has {mask.shape[1]} columns, and must cover the whole sequence: "
                f"{seen} tokens seen, evicted ones too, and {new} new"
            )
        inputs["attention_mask"] = None
        if inputs.get("position_ids") is None:
            inputs["position_ids"] = torch.arange(seen, self.tokens, device=given.device)[None]
        if "cache_position" in inputs:
            inputs["cache_position"] = torch.arange(stored, stored + new, device=given.device)

    def attend(self, attention: Any, forward: Any, inputs: dict[str, Any], policies: Sequence[Policy]) -> Any:
        # After a TypeError, 4.57 to 5.1 run the layers again, on a cache that already has the new tokens.
        if self._failure is not None:
            raise self._failure
        self._has_begun = True
        try:
            return self._attend(attention, forward, inputs, policies)
        except TypeError as error:
            self._failure = error
            raise

    def _attend(self, attention: Any, forward: Any, inputs: dict[str, Any], policies: Sequence[Policy]) -> Any:
        kv = self._cache_for(attention, inputs)
        if self._masks_like == FLASH:
            correct_positions(inputs, self._is_prefill)
        if self.tokens and kv is not None:
            output, step = self._attend_to_slots(kv, attention, forward, inputs)
        else:
            output, step = self._attend_as_stock(kv, attention, forward, inputs)
        for policy in policies:
            if (chosen := policy(step)) is not None:
                step = self._evict(step, kept_indices(chosen, step))
        return output

    def _cache_for(self, attention: Any, inputs: dict[str, Any]) -> CacheView | None:
        if vars(attention).get(OLDEST_KEYWORD) is not None:
            raise unsupported(attention, "it holds a static cache of its own, which the hooks cannot follow")
        name = next((name for name in KEYWORDS if inputs.get(name) is not None), None)
        if name is None:
            return None
        if self._kv is not None:
            inputs[name] = self._kv._storage.cache  # Llama on 4.38-4.40 hands its layers a copy.
        elif self._open(inputs[name], attention.layer_idx):
            raise unsupported(inputs[name], "after an eviction, call the whole model and not a single layer")
        return self._kv

    def _attend_as_stock(
        self, kv: CacheView | None, attention: Any, forward: Any, inputs: dict[str, Any]
    ) -> tuple[Any, AttentionStep]:
        layer, hidden = attention.layer_idx, inputs["hidden_states"]
        past = kv.stored_tokens(layer) if kv is not None and self._window else 0
        may_slide = self._window is not None and past + hidden.shape[1] >= self._window
        before = _snapshot(kv, layer) if kv is not None and may_slide and past else None
        output, queries, keys = call_with_rotation(attention, forward, inputs)
        if kv is None or (may_slide and kv.stored_tokens(layer) != past + hidden.shape[1]):
            # No cache has these values, or some have already slid out of it.
            values = attention.v_proj(hidden).unflatten(2, (keys.shape[1], -1)).transpose(1, 2)
            if before is not None:
                keys, values = torch.cat([before[0], keys], 2), torch.cat([before[1], values], 2)
        else:
            keys, values = kv[layer]
        is_known, masked = self._padding.is_known, self._padding.masked
        if masked is not None:
            seen = keys.shape[2] if kv is None else positions.seen_by_layer(kv._storage, layer)
            is_known = masked.shape[1] == seen
        padding = self._padding.of_slots(keys.shape[2], None, keys.device) if is_known else UNKNOWN
        return output, AttentionStep(layer, queries, keys, values, self._is_prefill, padding)

    def _attend_to_slots(
        self, kv: CacheView, attention: Any, forward: Any, inputs: dict[str, Any]
    ) -> tuple[Any, AttentionStep]:
        layer, hidden = attention.layer_idx, inputs["hidden_states"]
        past, new, kept = kv.stored_tokens(layer), hidden.shape[1], self._padding.recall(kv, layer)
        padding = self._padding.of_slots(past + new, kept, hidden.device)
        shared = None if padding is None else padding.all(1, keepdim=True)
        inputs["attention_mask"] = masks.layer_mask(self._implementation, shared, past, hidden)
        for name in LENGTHS:
            inputs.pop(name, None)
        if inputs.get("cache_position") is not None:
            # Llama on 4.38 keeps one large mask, and picks its rows with these.
            # https://github.com/huggingface/transformers/pull/29753
            first = 0 if "causal_mask" in self.decoder._buffers else past
            inputs["cache_position"] = torch.arange(first, first + new, device=hidden.device)
        output, queries, _ = call_with_rotation(attention, forward, inputs)
        keys, values = kv[layer]
        if keys.shape[2] != past + new:
            raise unsupported(kv._storage.cache, "it drops tokens by itself, so no mask can be made for it")
        if kept is not None:
            self._padding.remember(kv, layer, kept)  # A quantized layer may have been rounded again.
        if masks.differs_by_head(padding):
            if attends_like(self._implementation) is None:
                raise unsupported(
                    kv._storage.cache,
                    f"the heads kept different padding, and {self._implementation} takes one mask for all; "
                    "keep the same tokens in every head, or use an unpadded batch",
                )
            output = masks.attend_by_head(attention, output, queries, keys, values, padding)
        return output, AttentionStep(layer, queries, keys, values, False, padding)

    def _evict(self, step: AttentionStep, indices: Tensor) -> AttentionStep:
        kv, layer = self._kv, step.layer
        if indices.shape[2] == step.keys.shape[2]:
            return step
        if kv is None:
            raise ValueError("there is no cache to evict from: call the model with use_cache=True")
        if not self._is_checked:
            self._check_evictable(kv, positions.seen_by_layer(kv._storage, layer))
        padding = None if step._padding is None else step.is_padding.gather(2, indices)
        keys, values = (tensor.take_along_dim(indices[..., None], 2) for tensor in (step.keys, step.values))
        kv[layer], self.cache = (keys, values), kv._storage.cache
        self._padding.remember(kv, layer, padding)
        return AttentionStep(layer, step.queries, keys, values, step.is_prefill, padding)


def _counts(kv: CacheView) -> list[int]:
    return [kv.stored_tokens(layer) for layer in range(len(kv))]


def _snapshot(kv: CacheView, layer: int) -> list[Tensor]:
    # A static cache slides within its buffer.
    return [tensor.clone() if isinstance(kv._storage, StaticStorage) else tensor for tensor in kv[layer]]
