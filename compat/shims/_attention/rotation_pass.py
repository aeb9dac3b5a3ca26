"""A pass through layers that do not use the attention interface: up to 4.47, or with a forward of the user's own.

The queries are taken from RoPE. The decoder is told of the stored tokens only, and each layer gets a mask of ours.
"""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache

from .._errors import unsupported
from .._find import KEYWORDS, LENGTHS, OLDEST_KEYWORD, find_cache
from .._storage import positions
from .._storage.static import StaticStorage
from .._view.copies import plain
from .._view.history import ReportedLength, reporting
from .._view.view import CacheView, view
from . import masks, scoring
from .backends import FLASH, IMPLEMENTATIONS, check_takes_masks_by_head
from .blocks import Block
from .decoders import Rotation, all_by_name, call_with_rotation, home_module, rotation_only, sliding_window
from .flash_bugs import correct_positions
from .forward_pass import ForwardPass, state_for
from .slots import UNTOUCHED
from .step import AttentionStep, attended


class RotationPass(ForwardPass):
    def __init__(
        self, decoder: Any, inputs: dict[str, Any] | None, blocks: Sequence[Block], patches: ExitStack
    ) -> None:
        """`inputs` are corrected in place, and `patches` is closed when the pass ends."""
        super().__init__(decoder, inputs, blocks)
        self._patches = patches
        self._sliding_window = sliding_window(decoder.config)
        self._masked_past = 0  # The stored tokens that the decoder's own mask was made for.
        if inputs is None or not isinstance(cache := find_cache((), inputs), Cache):
            return
        self.cache, is_evicted = cache, self._open(cache)
        assert self._kv is not None
        given = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs.get("inputs_embeds")
        if not is_evicted or given is None:  # The model has its own error for no input.
            self._recall(self._kv._storage)
            return
        new, self._masked_past = given.shape[1], self._kv.stored_tokens(0)
        self._continue_sequence(self._kv, range(decoder.config.num_hidden_layers), new)
        inputs["attention_mask"] = None
        if inputs.get("position_ids") is None:
            inputs["position_ids"] = torch.arange(self.tokens - new, self.tokens, device=given.device)[None]
        if "cache_position" in inputs:
            inputs["cache_position"] = torch.arange(self._masked_past, self._masked_past + new, device=given.device)

    def _open(self, cache: Any) -> bool:
        self._patches.enter_context(reporting(view(cache)._storage.cache, ReportedLength.STORED))
        return super()._open(cache)

    def _window(self, layer: int) -> int | None:
        return self._sliding_window

    def attend(self, attention: Any, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._has_begun, inputs = True, all_by_name(attention, args, kwargs)
        kv, layer, hidden_states = self._cache_for(attention, inputs), attention.layer_idx, inputs["hidden_states"]
        past, new = 0 if kv is None else kv.stored_tokens(layer), hidden_states.shape[1]
        if not getattr(attention, "is_causal", True) and self._implementation != "eager":
            self._is_causal = False
        if self._masks_like == FLASH:
            correct_positions(inputs, not past)
        if self.tokens:
            self._describe_slots(inputs, layer, past)
        if self._replacements:
            output, step = self._attend_by_replacement(kv, attention, forward, inputs, past)
        else:
            output, step = self._attend_as_stock(kv, attention, forward, inputs, past)
            if self.tokens and isinstance(step._padding, Tensor) and masks.differs_by_head(step._padding):
                check_takes_masks_by_head(self._implementation, self.cache)
                output = masks.attend_by_head(attention, output, step.queries, step.keys, step.values, step._padding)
        if self.tokens and step.keys.shape[2] != past + new:
            raise unsupported(self.cache, "it drops tokens by itself, so no mask can be made for it")
        self._run_policies(step)
        return output

    def _cache_for(self, attention: Any, inputs: dict[str, Any]) -> CacheView | None:
        if vars(attention).get(OLDEST_KEYWORD) is not None:
            raise unsupported(attention, "it holds a static cache of its own, which the hooks cannot follow")
        name = next((name for name in KEYWORDS if inputs.get(name) is not None), None)
        if name is None:
            return None
        # On 4.38-4.40 a generate with a static cache leaves None there, which the layer prefers to any cache.
        if OLDEST_KEYWORD in vars(attention) and hasattr(self.decoder, "_setup_cache"):
            raise unsupported(
                attention, f"it ignores every cache while it has `{OLDEST_KEYWORD}`; delete that attribute"
            )
        if self._kv is not None:
            inputs[name] = self._kv._storage.cache  # Llama on 4.38-4.40 hands its layers a copy.
        elif self._open(inputs[name]):
            raise unsupported(inputs[name], "after an eviction, call the whole model and not a single layer")
        else:
            self._recall(view(inputs[name])._storage)
        return self._kv

    def _describe_slots(self, inputs: dict[str, Any], layer: int, past: int) -> None:
        hidden_states, given = inputs["hidden_states"], inputs.get("attention_mask")
        new, device = hidden_states.shape[1], hidden_states.device
        padding = self._padding.of_slots(past + new, self._slots.get(layer, UNTOUCHED).hidden, device)
        # Llama on 4.38 keeps one large mask, and picks its rows with `cache_position`.
        # https://github.com/huggingface/transformers/pull/29753
        picks_rows = "causal_mask" in self.decoder._buffers
        is_reusable = isinstance(given, Tensor) and given.ndim == 4 and self._implementation in IMPLEMENTATIONS
        if is_reusable and padding is None and past <= self._masked_past and not picks_rows:
            inputs["attention_mask"] = masks.for_slots(inputs["attention_mask"], None, self._masked_past, past, new)
        else:
            shared = None if padding is None else padding.all(1, keepdim=True)
            inputs["attention_mask"] = masks.layer_mask(self._implementation, shared, past, hidden_states)
        for name in LENGTHS:
            inputs.pop(name, None)
        if inputs.get("cache_position") is not None:
            first = 0 if picks_rows else past
            inputs["cache_position"] = torch.arange(first, first + new, device=device)

    def _attend_as_stock(
        self, kv: CacheView | None, attention: Any, forward: Any, inputs: dict[str, Any], past: int
    ) -> tuple[Any, AttentionStep]:
        layer, new, window = attention.layer_idx, inputs["hidden_states"].shape[1], self._sliding_window
        may_slide = window is not None and past + new >= window
        before = _saved_tensors(kv, layer) if kv is not None and may_slide and past else None
        output, rotation = call_with_rotation(attention, forward, inputs)
        keys = rotation.result[1]
        if kv is None or (may_slide and kv.stored_tokens(layer) != past + new):
            # No cache has these values, or some have already slid out of it.
            values = _values(attention, inputs, keys)
            if before is not None:
                keys, values = torch.cat([before[0], keys], 2), torch.cat([before[1], values], 2)
        else:
            keys, values = kv[layer]
        return output, self._step(kv, attention, inputs, past, rotation, keys, values)

    def _attend_by_replacement(
        self, kv: CacheView | None, attention: Any, forward: Any, inputs: dict[str, Any], past: int
    ) -> tuple[Any, AttentionStep]:
        home, layer = home_module(attention), attention.layer_idx
        if home is None or getattr(inspect.unwrap(forward), "__globals__", None) is not vars(home):
            raise unsupported(attention, "its forward has been replaced already, and would be left out")
        rotation = rotation_only(attention, forward, inputs)
        queries, keys = rotation.result
        values, cache = _values(attention, inputs, keys), None if kv is None else kv._storage.cache
        if cache is not None:
            keys, values = cache.update(keys, values, layer, {"cache_position": inputs.get("cache_position")})
            keys, values = (tensor[:, :, : past + queries.shape[2]] for tensor in (keys, values))
        step = self._step(kv, attention, inputs, past, rotation, keys, values)
        if (mixed := self._replaced(step)) is None:
            mixed = attended(step, attention.attention_dropout if attention.training else 0.0)
        return (attention.o_proj(mixed.transpose(1, 2).flatten(2)), None, cache), step

    def _step(
        self, kv: CacheView | None, attention: Any, inputs: dict[str, Any], past: int, rotation: Rotation, *pair: Tensor
    ) -> AttentionStep:
        layer, queries, (keys, values) = attention.layer_idx, rotation.result[0], map(plain, pair)
        new, tokens, found = queries.shape[2], keys.shape[2], self._slots.get(layer, UNTOUCHED)
        seen = tokens if kv is None else positions.seen_by_layer(kv._storage, layer)
        padding, mask = self._hidden(found, tokens, seen, keys.device), inputs.get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 4 and mask.shape[2] != new:
            first = 0 if self.tokens else past
            mask = mask[:, :, first : first + new]
        visible = scoring.visibility(mask, keys, None if isinstance(padding, str) else padding)
        if self._masks_like == FLASH and self._sliding_window is not None and seen > self._sliding_window:
            visible = scoring.unknown("the window of FlashAttention-2 varies by release; use sdpa")
        elif not self._is_causal and getattr(mask, "ndim", 0) != 4:
            visible = scoring.unknown("the model's attention is not causal")
        elif mask is None and self._masks_like == FLASH:
            visible = scoring.unless_packed(visible, inputs.get("position_ids"))
        return AttentionStep(
            layer,
            queries,
            keys,
            values,
            is_prefill=not past,
            state=state_for(found, past, new, tokens),
            _padding=padding,
            _scoring=scoring.Scoring(visible),
            _places=found.places,
            _seen=seen,
            _rope=self._rope(attention, [rotation]),
            cache=self._whole,
        )


def _values(attention: Any, inputs: dict[str, Any], keys: Tensor) -> Tensor:
    values: Tensor = attention.v_proj(inputs["hidden_states"]).unflatten(2, (keys.shape[1], -1)).transpose(1, 2)
    return values


def _saved_tensors(kv: CacheView, layer: int) -> list[Tensor]:
    # A static cache slides within its buffer.
    return [tensor.clone() if isinstance(kv._storage, StaticStorage) else tensor for tensor in kv[layer]]
