"""A pass through layers that use the attention interface, which shows what any of them attends to.

The model sees the length of the whole sequence, and makes its positions and masks as usual. In a layer that has had an
eviction, the mask is then fitted to the slots.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import unsupported
from .._find import LENGTHS
from .._patching import surrounded
from .._storage.base import Eviction, Storage
from .._storage.own import OwnStorage
from .._view.history import ReportedLength, reporting, with_stored_length
from .._view.view import view
from . import masks, scoring, untouched
from .backends import FLASH, attends_like, check_takes_masks_by_head
from .blocks import Block
from .decoders import Rotation, rotations_of_pass
from .flash_bugs import correct_kernel_positions
from .forward_pass import ForwardPass, state_for
from .interface import AttentionCall, receiver_of_pass
from .lengths import cache_among, check_owners_are_hooked
from .plan import DecoderPlan
from .slots import UNTOUCHED, Slots
from .step import AttentionStep, attended, quick_step
from .untouched import Stamp


class _Update(NamedTuple):
    """One layer of the cache, as it was before it got the new tokens."""

    layer: int
    attention: Any = None
    stored: int = 0
    seen: int = 0
    slots: Slots = UNTOUCHED


class InterfacePass(ForwardPass):
    def __init__(
        self,
        decoder: Any,
        inputs: dict[str, Any] | None,
        blocks: Sequence[Block],
        plan: DecoderPlan,
        patches: ExitStack,
    ) -> None:
        """`patches` is closed when the pass ends."""
        super().__init__(decoder, inputs, blocks)
        self._plan, self._patches = plan, patches
        self._attends_like = attends_like(self._implementation)
        self._given: Any = None
        self.awaited: Any = None
        self._attention: Any = None
        self._rotations: list[Rotation] = []  # Of the running layer.
        self._steps: list[tuple[AttentionStep, bool, bool]] = []  # With whether it may evict, and has its own keys.
        self._keyword = ""  # Under which the layers get the cache.
        self._updates: dict[int, tuple[_Update, weakref.ref[Tensor]]] = {}  # By the `id` of the keys that came back.
        self._stamps: list[Stamp] = []
        self._windows: dict[int, int] = {}  # As the layers tell their back end.
        self._plain_mask: Any = None
        patches.callback(receiver_of_pass.reset, receiver_of_pass.set(self))
        patches.callback(rotations_of_pass.reset, rotations_of_pass.set(self._rotations))
        if inputs is None or (cache := cache_among((), inputs)) is None:
            return
        self.cache, is_evicted = cache, self._watch(cache)
        assert self._kv is not None
        given = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs.get("inputs_embeds")
        if is_evicted and given is not None:
            if not plan.is_known and (inputs.get("position_ids") is not None or not self._padding.is_known):
                check_owners_are_hooked(decoder)
            self._continue_sequence(self._kv, plan.stored_layers, given.shape[1])
        else:
            self._recall(self._kv._storage)

    def true_positions(self, made: Tensor) -> Tensor:
        """A model around the decoder may count from the size of the first layer's keys, as Fuyu does up to 4.53."""
        if not self.tokens or self._kv is None or made.ndim != 2:
            return made
        new, stored, masked = made.shape[1], self._kv.stored_tokens(self._plan.stored_layers[0]), self._padding.masked
        if not (made == torch.arange(stored, stored + new, device=made.device)).all():
            return made
        if masked is not None and (made == (~masked).cumsum(1)[:, -new:] - 1).all():
            return made
        return made + (self.tokens - new - stored)

    def _watch(self, cache: Any) -> bool:
        self._given, is_evicted = cache, self._open(cache)
        assert self._kv is not None
        storage = self._kv._storage
        self._patches.enter_context(reporting(storage.cache, ReportedLength.WHOLE_SEQUENCE))
        self._watch_updates(storage)
        return is_evicted

    def _watch_updates(self, storage: Storage) -> None:
        self._patches.enter_context(surrounded(storage.cache, "update", partial(self._update, storage)))

    def _update(self, storage: Storage, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._attention is None:
            return with_stored_length(storage.cache, update, *args, **kwargs)
        layer = args[2] if len(args) > 2 else kwargs["layer_idx"]
        (stored, counted), eviction = _counts(storage, layer), storage.eviction(layer)
        pair = with_stored_length(storage.cache, update, *args, **kwargs)
        self._note_update(layer, pair[0], stored, counted, eviction)
        return pair

    def _note_update(self, layer: int, keys: Tensor, stored: int, counted: int, eviction: Eviction) -> None:
        found = _Update(layer, self._attention, stored, counted + eviction.tokens, self._slots.get(layer, UNTOUCHED))
        self._updates[id(keys)] = found, weakref.ref(keys)
        if self.tokens:
            self._stamps.append(untouched.stamp(layer, keys, eviction))

    def finish(self) -> None:
        super().finish()
        if self.tokens and self._kv is not None and not self._changed and self._padding.masked is None:
            untouched.note(self._kv._storage, self.tokens, self._slots, self._stamps)

    def _window(self, layer: int) -> int | None:
        storage = None if self._kv is None else self._kv._storage
        of_cache = storage.window(layer) if storage is not None and layer < storage.slots() else None
        return self._plan.window(layer) or self._windows.get(layer) or of_cache

    def attend(self, attention: Any, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._has_begun, steps = True, self._steps
        if self._given is None or kwargs.get(self._keyword) is not self._given:
            self._meet_cache(args, kwargs)
        earlier = len(steps)  # A replacement may call another layer.
        self._rotations.clear()
        self.awaited = self._attention = attention
        try:
            output = forward(*args, **kwargs)
        finally:
            self.awaited = self._attention = None
        if (calls := len(steps) - earlier) != 1:
            raise unsupported(attention, f"it calls the attention interface {calls} times in a pass, not once")
        step, may_evict, is_stored = steps.pop()
        self._run_policies(step, may_evict=may_evict, is_stored=is_stored)
        self._rotations.clear()
        return output

    def _meet_cache(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The decoder may have made the cache itself, or put it into a pair."""
        if (cache := cache_among(args, kwargs)) is None:
            return
        self._keyword = next((name for name, value in kwargs.items() if value is cache), "")
        if cache is self._given or (self._kv is not None and view(cache)._storage.cache is self._kv._storage.cache):
            self._given = cache
        elif self.tokens:
            raise unsupported(self.decoder, "it hands its layers a copy of the cache, which loses the eviction")
        elif self._watch(cache):
            raise unsupported(cache, "after an eviction, call the whole model and not a single layer")
        else:
            self._recall(view(cache)._storage)

    def _may_evict(self, step: AttentionStep) -> bool:
        """In a model that has full-attention layers, the others go on as they are."""
        window = self._window(step.layer)
        if window is None or not self._plan.has_full_layers:
            return True
        return self._plan.is_known and (step._seen or 0) < window

    def receive(self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        call = AttentionCall(function, args[0], args[1], args[2], args[3], args[4], args[5:], options)
        attention, new = call.attention, call.queries.shape[2]
        update, updated = self._updates.get(id(call.keys), (None, None))
        if self._kv is not None and (updated is None or updated() is not call.keys):
            raise unsupported(
                attention, "the keys that it attends to are not those in its cache, as in latent attention"
            )
        update = update or _Update(self._plan.attentions[attention], attention)
        is_stored = update.attention is attention  # Gemma 3n's last layers use the keys of earlier ones.
        layer = update.layer if is_stored else self._plan.attentions[attention]
        if isinstance(window := call.options.get("sliding_window"), int) and window > 0:
            self._windows[layer] = window
        if new > 1 and getattr(call.mask, "ndim", 0) != 4 and not self._is_told_causal(call):
            self._is_causal = self._is_checked = False
            if self._kv is not None and self.tokens:
                self._check_evictable(self._kv._storage)
        if self._masks_like == FLASH:
            correct_kernel_positions(call.options, len(call.queries), not update.seen)
        tokens = min(call.keys.shape[2], update.stored + new)  # A static cache returns its empty part too.
        hidden = self._hidden(update.slots, tokens, update.seen + new, call.keys.device)
        is_by_head = False
        if update.slots.evicted_at:
            assert not isinstance(hidden, str)
            is_by_head = masks.differs_by_head(hidden)
            call = self._with_mask_for_slots(call, update, hidden, is_by_head=is_by_head)
        step = self._step(call, update, layer, tokens, hidden, is_stored=is_stored)
        self._steps.append((step, is_stored and self._may_evict(step), is_stored))
        mixed = self._replaced(step) if self._replacements else None
        if mixed is None and is_by_head:
            check_takes_masks_by_head(self._implementation, self.cache)
            if self._masks_like == FLASH:
                mixed = attended(step, call.options.get("dropout", 0.0))
        return call.run() if mixed is None else (mixed.transpose(1, 2).contiguous(), None)

    def _is_told_causal(self, call: AttentionCall) -> bool:
        """GPT-2 passes a flag that is meant for sdpa alone."""
        flag = call.options.get("is_causal") if self._attends_like == "sdpa" else None
        return bool(getattr(call.attention, "is_causal", True) if flag is None else flag)

    def _with_mask_for_slots(
        self, call: AttentionCall, update: _Update, hidden: Tensor | None, *, is_by_head: bool
    ) -> AttentionCall:
        mask, (heads, new) = call.mask, call.queries.shape[1:3]
        if call.keys.shape[2] != update.stored + new:
            raise unsupported(self.cache, "it drops tokens by itself, so no mask can be made for it")
        if self._kv is not None and self._windows:
            self._check_within_window(self._kv._storage, update.layer, update.seen + new)
        if mask is None and hidden is None and new == 1 and self._implementation == "sdpa":
            return call
        if mask is not self._plain_mask and not masks.hides_only_padding(mask, self._padding, update.seen, new):
            raise unsupported(
                call.attention,
                "its mask does more to earlier tokens than hide padding, which an eviction cannot follow",
            )
        self._plain_mask = mask
        if hidden is not None:
            takes_heads = is_by_head and self._masks_like != FLASH
            hidden = scoring.for_heads(hidden, heads) if takes_heads else hidden.all(1, keepdim=True)
        if mask is not None and mask.ndim == 4:
            mask = masks.for_slots(mask, hidden, update.seen, update.stored, new)
        else:
            mask = masks.layer_mask(self._implementation, hidden, update.stored, call.queries[:, 0])
        options = {name: value for name, value in call.options.items() if name not in LENGTHS}
        return call._replace(mask=mask, options=options)

    def _step(
        self,
        call: AttentionCall,
        update: _Update,
        layer: int,
        tokens: int,
        hidden: Tensor | str | None,
        *,
        is_stored: bool,
    ) -> AttentionStep:
        queries, keys, values, options, new = *call[2:5], call.options, call.queries.shape[2]
        if tokens < keys.shape[2]:
            keys, values = keys[:, :, :tokens], values[:, :, :tokens]
        is_flash = self._attends_like == FLASH
        window = self._windows.get(layer) if is_flash else None
        visible = scoring.visibility(call.mask, keys, None if isinstance(hidden, str) else hidden, window)
        if not self._is_causal and getattr(call.mask, "ndim", 0) != 4:
            visible = scoring.unknown("the model's attention is not causal")
        elif call.mask is None and self._masks_like is None:
            visible = scoring.unknown(f"transformers makes no mask for {self._implementation}")
        elif call.mask is None and is_flash:
            visible = scoring.unless_packed(visible, options.get("position_ids"))
        # sdpa has no way to apply these, and some releases pass them to it all the same.
        extras = {} if self._attends_like == "sdpa" else options
        stock = None
        if self._plan.is_probing:
            stock = scoring.StockAttention(call.attention, is_stored, partial(_on_other_tensors, call))
        rules = scoring.Scoring(visible, extras.get("softcap") or None, extras.get("s_aux"), stock)
        state = state_for(update.slots, update.stored, new, tokens) if is_stored and update.slots.state else {}
        fields = {
            "layer": layer,
            "queries": queries,
            "keys": keys,
            "values": values,
            "is_prefill": not update.seen,
            "state": state,
            "cache": self._whole,
            "_padding": hidden,
            "_scale": options.get("scaling"),
            "_scoring": rules,
            "_places": update.slots.places,
            "_seen": update.seen + new,
            "_rope": self._rope(call.attention, self._rotations.copy()),
        }
        return quick_step(fields)


def _counts(storage: Storage, layer: int) -> tuple[int, int]:
    """Count the tokens that a layer stores, and those that it counts itself."""
    if pair := storage.plain(layer):
        return pair[0].shape[2], pair[0].shape[2] if storage.window(layer) is None else storage.counted(layer)
    if not storage.holds_keys(layer):
        if isinstance(storage, OwnStorage):
            return 0, 0  # It is still empty.
        raise unsupported(
            storage.cache, f"layer {layer} keeps other state beside its keys, which the hooks cannot follow"
        )
    if not storage.has(layer, "keys"):
        return 0, 0
    return storage.stored(layer), storage.counted(layer)


def _on_other_tensors(call: AttentionCall, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    mask = call.mask.to(queries.dtype) if call.mask is not None and call.mask.is_floating_point() else call.mask
    output: Tensor = call._replace(queries=queries, keys=keys, values=values, mask=mask).run()[0]
    return output
