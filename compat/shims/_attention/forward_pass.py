"""One call of a decoder under the hooks: its cache, its blocks, and the evictions that they ask for.

Callers go on describing the whole sequence. A subclass reaches into the layers, and gives each a mask for its slots.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage import positions
from .._storage.base import Eviction, Storage, other_tensors
from .._storage.layers import LayerStorage
from .._storage.offloaded import OffloadedStorage
from .._storage.own import OwnStorage
from .._storage.quantized import QuantizedStorage
from .._storage.static import StaticStorage
from .._view import history
from .._view.overrides import check_only_keys_and_values
from .._view.view import CacheView, view
from . import choices, generation, scoring, slots, untouched
from .backends import masks_like
from .blocks import Block
from .decoders import Rotation
from .padding import UNKNOWN, Padding
from .rope import Rope
from .slots import UNTOUCHED, Slots
from .step import AttentionStep

_FAILED = "_kvcompat_failed_at"


class ForwardPass:
    def __init__(self, decoder: Any, inputs: dict[str, Any] | None, blocks: Sequence[Block] = ()) -> None:
        """`inputs` are the decoder's. None stands for a layer that is called by itself."""
        self.decoder = decoder
        self.cache: Any = None  # What the model should hand back, where it would otherwise make a tuple.
        self.failure: TypeError | None = None
        self.tokens = 0  # The length of the whole sequence, if the pass began with an evicted cache.
        self._policies = [(block.function, block.role == "evict") for block in blocks if block.role != "replace"]
        self._replacements = [block.function for block in reversed(blocks) if block.role == "replace"]
        self._kv: CacheView | None = None
        self._whole: Any = None
        self._implementation = decoder.config._attn_implementation
        self._masks_like = masks_like(self._implementation)
        self._is_causal = getattr(decoder.config, "is_causal", True) is not False
        if inputs is not None and inputs.get("is_causal") is False:
            self._is_causal = False
        self._is_checked = self._has_begun = False
        self._padding = Padding(UNKNOWN if inputs is None else inputs.get("attention_mask"))
        self._generation = None if inputs is None else generation.claim_step(decoder)
        self._slots: dict[int, Slots] = {}
        self._changed: dict[int, tuple[Slots, Eviction]] = {}
        self._is_record_old = False

    def attend(self, attention: Any, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _window(self, layer: int) -> int | None:
        raise NotImplementedError

    def _may_have_windows(self) -> bool:
        return True

    def finish(self) -> None:
        if self._kv is not None and self._changed:
            slots.remember(self._kv._storage, self._padding, self._changed)
        if self._generation is not None and self._generation.evicted is not None:
            self._generation.whole = self._whole

    def mark_failed(self) -> None:
        """Some layers may have the new tokens. The mark holds until the cache is reset or truncated."""
        if self._kv is not None and self._has_begun and not isinstance(self._kv._storage, StaticStorage):
            setattr(self._kv._storage.cache, _FAILED, _counts(self._kv._storage))

    def _open(self, cache: Any) -> bool:
        """Tell whether the cache has had an eviction."""
        self._kv, self._whole = view(cache), cache
        storage = self._kv._storage
        history.bring_up_to_date(storage)
        positions.check_count_is_known(storage.cache)
        state = vars(storage.cache)
        if _FAILED in state:
            if any(counts := state[_FAILED]) and counts == _counts(storage):
                raise unsupported(cache, "a pass failed half way through it; empty it with view(cache).reset()")
            del state[_FAILED]
        if positions.PADDING_RECORDS in state and not storage.written("keys"):
            slots.forget(storage)
        if self._generation is not None:
            self._generation.check_count(storage)
            self._generation.counted = None
        return positions.is_evicted(storage)

    def _recall(self, storage: Storage) -> None:
        if self.tokens or positions.PADDING_RECORDS in vars(storage.cache):
            keeps_its_rows = self._generation is not None and self._generation.keeps_its_rows
            self._slots, holds = slots.recall(storage, self._padding, keeps_its_rows=keeps_its_rows)
            # A quantized layer may be rounded again in any pass.
            self._is_record_old = not holds or isinstance(storage, QuantizedStorage)

    def _continue_sequence(self, kv: CacheView, layers: Sequence[int], new: int) -> None:
        storage = kv._storage
        last = untouched.last_pass(storage) if self._padding.masked is None else None
        seen = kv.seen_tokens if last is None else last.seen
        self.tokens = seen + new
        self._check_evictable(storage)
        if last is None:
            _check_nothing_stays_behind(storage)
            if (layer := positions.out_of_step(storage, layers, seen)) is not None:
                reason = f"layer {layer} is out of step, as after a crop of its own; use view(cache).reset()"
                raise unsupported(storage.cache, reason)
        if (mask := self._padding.mask) is not None and mask.shape[1] != self.tokens:
            raise ValueError(
                f"the attention mask has {mask.shape[1]} columns, and must cover the whole sequence: "
                f"{seen} tokens seen, evicted ones too, and {new} new"
            )
        if last is None:
            self._recall(storage)
        else:
            self._slots = last.slots
        for layer, found in self._slots.items() if self._may_have_windows() else ():
            if found.evicted_at:
                self._check_within_window(storage, layer, self.tokens)

    def _check_evictable(self, storage: Storage) -> None:
        if isinstance(storage, (StaticStorage, OffloadedStorage)):
            raise unsupported(
                storage.cache,
                "tokens can be evicted from dynamic and quantized caches only; "
                "give generate one from kvcompat.cache_for(model), and cache_implementation=None",
            )
        if self._masks_like is None:
            raise unsupported(
                storage.cache,
                "eviction needs a back end that takes the mask of eager, sdpa or FlashAttention, "
                f"not {self._implementation}",
            )
        if not self._is_causal:
            raise unsupported(storage.cache, "eviction needs causal attention")
        if not self._padding.is_known:
            raise unsupported(storage.cache, f"an eviction cannot be followed, since {UNKNOWN}")
        if self._generation is None:
            generation.check_generate_is_hooked(self.decoder, storage.cache)
        else:
            self._generation.note_eviction(storage)
        self._is_checked = True

    def _check_within_window(self, storage: Storage, layer: int, tokens: int) -> None:
        if (window := self._window(layer)) is not None and tokens >= window:
            raise unsupported(
                storage.cache, f"after an eviction the sequence must stay below the sliding window of {window} tokens"
            )

    def _hidden(self, found: Slots, tokens: int, seen: int, device: torch.device) -> Tensor | str | None:
        return self._padding.of_slots(tokens, found.hidden, device) if self._padding.covers(seen) else UNKNOWN

    def _rope(self, attention: Any, calls: list[Rotation]) -> Rope:
        return Rope(calls, self.decoder, attention, self._padding.masked)

    def _ask(self, function: Callable[..., Any], step: AttentionStep) -> Any:
        """A user's function sees the cache's stored length, while the model sees that of the whole sequence."""
        return history.with_stored_length(None if self._kv is None else self._kv._storage.cache, function, step)

    def _replaced(self, step: AttentionStep) -> Tensor | None:
        """Return what the innermost replacement computes. One that returns None leaves it to the next."""
        for attend in self._replacements:
            rules = step._rules
            rules.unread.update(name for name in ("softcap", "sinks") if getattr(rules, name) is not None)
            if (output := self._ask(attend, step)) is None:
                continue
            if rules.unread:
                raise unsupported(
                    self.decoder,
                    f"layer {step.layer} has step.{min(rules.unread)}, which attend would leave out; "
                    "apply it, or use step.weights()",
                )
            return choices.checked_output(output, step)
        return None

    def _run_policies(self, step: AttentionStep, *, may_evict: bool = True, is_stored: bool = True) -> None:
        """`is_stored` is false where the keys are another layer's."""
        storage = self._kv._storage if is_stored and self._kv is not None else None
        layer, generation = step.layer, self._generation
        found = before = self._slots.get(layer, UNTOUCHED)
        eviction = None if storage is None else storage.eviction(layer)
        if step.state:
            choices.check_state(step)
        for function, evicts in self._policies:
            if evicts and not may_evict:
                continue
            if evicts and generation is not None and not generation.counted and storage is not None:
                self._note_count(storage, layer, step._seen or 0)
            chosen = self._ask(function, step)
            if step.state:
                choices.check_state(step)
            if evicts and chosen is not None and (kept := choices.kept_slots(chosen, step)):
                step, found = self._evict(step, found, *kept)
                eviction = None if storage is None else storage.eviction(layer)
        if step.state and not is_stored:
            raise unsupported(self.decoder, f"layer {layer} uses another layer's keys, so it can have no step.state")
        has_news = step.state or found.state or found is not before or self._is_record_old
        if has_news and storage is not None and eviction is not None:
            self._changed[layer] = found._replace(state=self._state_to_keep(storage, step)), eviction

    def _note_count(self, storage: Storage, layer: int, seen: int) -> None:
        if self._generation is not None and not isinstance(storage, StaticStorage):
            self._generation.counted = storage.cache, layer, seen

    def _state_to_keep(self, storage: Storage, step: AttentionStep) -> dict[str, Tensor]:
        if not step.state:
            return {}
        self.cache = self._whole
        if self._generation is not None:
            self._generation.evicted = storage.cache
        stored = storage.stored(step.layer)  # A sliding layer has dropped its oldest tokens.
        return {name: tensor[:, :, -stored:] for name, tensor in step.state.items()}

    def _evict(
        self, step: AttentionStep, found: Slots, indices: Tensor, fillers: Tensor | None
    ) -> tuple[AttentionStep, Slots]:
        kv, layer, seen = self._kv, step.layer, step._seen or 0
        if kv is None:
            raise ValueError("there is no cache to evict from: call the model with use_cache=True")
        if not self._is_checked:
            self._check_evictable(kv._storage)
            _check_nothing_stays_behind(kv._storage)
        self._check_within_window(kv._storage, layer, seen)
        stored = kv[layer]  # Not the step's tensors, since the policy may have written others.
        if stored[0].shape[2] != step.keys.shape[2]:
            raise unsupported(
                kv._storage.cache,
                f"layer {layer} stores {stored[0].shape[2]} tokens, and the policy chose among {step.keys.shape[2]}",
            )
        hidden = None if step._padding is None else step.is_padding.gather(2, indices)
        if fillers is not None:
            hidden = fillers
        places = step._places if isinstance(step._places, str) else step.positions.gather(2, indices)
        kv[layer] = keys, values = _gathered(stored[0], indices), _gathered(stored[1], indices)
        self._note_padding(kv._storage, layer, hidden)
        self.cache = self._whole
        rules = replace(step._rules, visible=scoring.of_kept(step._rules.visible, indices, hidden), stock=None)
        state = {name: _gathered(tensor, indices) for name, tensor in step.state.items()}
        step = replace(step, keys=keys, values=values, _padding=hidden, state=state, _scoring=rules, _places=places)
        if hidden is not None and not hidden.any() and self._padding.masked is None:
            hidden = None
        has_any = hidden is not None and (found.has_fillers or fillers is not None)
        return step, Slots(hidden, places, seen, has_any)

    def _note_padding(self, storage: Storage, layer: int, hidden: Tensor | None) -> None:
        """Outside a block the model takes a layer's padding from the end of the attention mask."""
        history.track(storage)
        if hidden is not None and (assumed := self._padding.of_slots(hidden.shape[2], None, hidden.device)) is not None:
            lines_up = bool((hidden == assumed).all())
            storage.set_eviction(layer, storage.eviction(layer)._replace(padding_lines_up=lines_up))


def state_for(found: Slots, past: int, new: int, tokens: int) -> dict[str, Tensor]:
    """Fit a policy's state to the last `tokens` of a layer that held `past` before it got `new` more."""

    def fitted(tensor: Tensor) -> Tensor:
        tensor = tensor[:, :, :past]
        zeros = tensor.new_zeros(*tensor.shape[:2], past + new - tensor.shape[2], *tensor.shape[3:])
        return torch.cat([tensor, zeros], 2)[:, :, -tokens:]

    return {name: fitted(tensor) for name, tensor in found.state.items()}


def _gathered(tensor: Tensor, indices: Tensor) -> Tensor:
    indices = indices.to(tensor.device)[(..., *[None] * (tensor.ndim - 3))]
    return tensor.gather(2, indices.expand(*indices.shape[:3], *tensor.shape[3:]))


def _check_nothing_stays_behind(storage: Storage) -> None:
    """The state of a stock layer of linear attention has no entry for each token, and goes on as it is."""
    if isinstance(storage, OwnStorage):
        return
    if not isinstance(storage, LayerStorage) or not storage.has_other_state():
        check_only_keys_and_values(storage, "an eviction")
        return
    storage.check_other_state("an eviction")
    if names := other_tensors(storage.cache, storage.known_state):
        raise unsupported(storage.cache, f"an eviction would leave `{names[0]}` behind")


def _counts(storage: Storage) -> list[int]:
    return [storage.stored(layer) for layer in positions.attention_layers(storage)]
