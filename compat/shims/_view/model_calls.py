"""Decides whether a call of a model, which nothing has patched, will be correct on an evicted cache.

A cache is not shown the mask or the positions, so they are read from the running call.
"""

import inspect
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor
from transformers import GenerationMixin, PreTrainedModel

from .._probes import running_modules, running_self
from .._storage import positions
from .._storage.base import Storage
from .._storage.static import StaticStorage
from .._windows import full_layers, shortest_window

_USE_A_BLOCK = "go on inside `with kvcompat.compress(model, lambda step: None)`, which evicts no more"

_asking: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


class ModelCall(NamedTuple):
    model: Any
    decoder: Any
    mask: Any
    new: int
    position_ids: Any
    first_slot: int | None  # From a `cache_position` that the caller passed.
    is_in_a_layer: bool

    @property
    def has_positions(self) -> bool:
        return self.position_ids is not None

    @property
    def mask_width(self) -> int | None:
        return self.mask.shape[1] if getattr(self.mask, "ndim", 0) == 2 else None

    @property
    def has_own_mask(self) -> bool:
        return self.mask is not None and self.mask_width is None


def running_call(cache: Any) -> ModelCall | None:
    running = running_modules()
    calls = [(module, inputs) for module, inputs in running if isinstance(module, PreTrainedModel)]
    if not calls:
        return None
    decoder, inner = calls[0]
    # A model around the decoder may change the mask and add positions. An encoder-decoder's are the encoder's.
    model, outer = next(
        (
            (module, inputs)
            for module, inputs in reversed(calls)
            if any(value is cache for value in inputs.values()) and not module.config.is_encoder_decoder
        ),
        calls[0],
    )
    tokens = (inner.get(name) for name in ("input_ids", "inputs_embeds"))
    new = next((given.shape[1] for given in tokens if isinstance(given, Tensor)), 1)
    slots = outer.get("cache_position") if _takes(decoder.__class__, "cache_position") else None
    first_slot = int(slots[0]) if isinstance(slots, Tensor) and slots.numel() else None
    places, is_in_a_layer = outer.get("position_ids"), running[0][0] is not decoder
    return ModelCall(model, decoder, outer.get("attention_mask"), new, places, first_slot, is_in_a_layer)


@lru_cache(maxsize=64)
def _takes(kind: Any, name: str) -> bool:
    forwards = (vars(base)["forward"] for base in kind.__mro__ if "forward" in vars(base))
    return any(name in inspect.signature(forward).parameters for forward in forwards)


def _asks_for_mask_sizes(model: Any) -> bool:
    """From 4.53 most models ask the cache which tokens it holds. The others take them for the first ones."""
    if model not in _asking:
        parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
        files = (getattr(inspect.unwrap(type(part).forward), "__globals__", ()) for part in parts)
        builders = (vars(kind).get("_update_causal_mask") for part in parts for kind in type(part).__mro__)
        has_own_builder = any(map(inspect.isfunction, builders))
        _asking[model] = not has_own_builder and any("create_causal_mask" in file for file in files)
    return _asking[model]


def describes_slots(call: ModelCall, storage: Storage, layer: int) -> bool:
    """Tell a caller who gives the positions, and relies on a mask that is made for the stored tokens alone."""
    stored = storage.counted(layer)
    if isinstance(storage, StaticStorage):
        return True
    if call.first_slot is not None:
        return call.first_slot == stored != positions.seen_by_layer(storage, layer)
    if not call.has_positions:
        return False
    is_narrow = call.mask_width == stored + call.new and storage.eviction(layer).tokens > 0
    return is_narrow or call.has_own_mask or not _asks_for_mask_sizes(call.model)


def unequal_layers(storage: Storage) -> list[int]:
    """List the layers that get one mask although they hold different numbers of tokens."""
    groups: dict[int | None, dict[int, int]] = {}
    for layer in positions.attention_layers(storage):
        groups.setdefault(storage.window(layer), {})[layer] = storage.stored(layer)
    return [layer for group in groups.values() if len(set(group.values())) > 1 for layer in group]


def why_wrong(call: ModelCall, storage: Storage, first: int, *, was_sized: bool, counts_itself: bool) -> str | None:
    """`was_sized` tells that the mask was made from the cache's `get_mask_sizes`.

    `counts_itself` tells that the model takes its length from the tensors, whatever the cache reports.
    """
    seen, by_slots = positions.seen_by_layer(storage, first), describes_slots(call, storage, first)
    evicted = {layer: found for layer in range(storage.slots()) if (found := storage.eviction(layer)).tokens}
    if (layer := positions.out_of_step(storage, evicted, seen)) is not None:
        return f"layer {layer} is out of step, as after a crop of its own; use view(cache).reset()"
    if positions.has_fillers(storage.cache):
        return f"its heads kept different numbers of tokens; {_USE_A_BLOCK}"
    if not evicted:
        return None
    if reason := _why_misplaced(call, storage, seen, by_slots=by_slots, counts_itself=counts_itself):
        return reason
    unequal, total = unequal_layers(storage), seen + call.new
    if call.new > 1 and (unequal or not (by_slots or was_sized or call.has_own_mask)):
        cause = "its layers hold different numbers of tokens" if unequal else "this model masks by the stored length"
        return f"{cause}, so after an eviction it takes one token at a time; {_USE_A_BLOCK}"
    config = call.decoder.config
    if (window := shortest_window(config)) and total > window and {*evicted, *unequal} - full_layers(config):
        are_tails = all(found.is_tail for found in evicted.values())
        if unequal or not are_tails or not (by_slots or was_sized):
            return f"after this eviction the sequence must stay within the sliding window of {window} tokens"
    if call.mask_width is None or (by_slots and call.mask_width == storage.counted(first) + call.new != total):
        return None
    if call.mask_width != total:
        return (
            f"the attention mask has {call.mask_width} columns, and must cover the whole sequence: "
            f"{seen} tokens seen, evicted ones too, and {call.new} new"
        )
    if was_sized and not unequal:
        unknown = max((found.at_position for found in evicted.values() if not found.padding_lines_up), default=0)
    else:
        unknown = total
    if not call.mask[:, :unknown].all():
        return f"after an eviction the mask does not show which stored tokens are padding; {_USE_A_BLOCK}"
    return None


def _why_misplaced(call: ModelCall, storage: Storage, seen: int, *, by_slots: bool, counts_itself: bool) -> str | None:
    if not _takes(call.decoder.__class__, "position_ids"):
        return f"{type(call.decoder).__name__} takes no position_ids, so it cannot follow an eviction by itself"
    is_generating = running_self(GenerationMixin.__module__, "generate") is not None
    if (
        is_generating
        and call.mask is None
        and getattr(call.position_ids, "ndim", 0) == 2
        and call.position_ids[0, 0] < seen
    ):
        return "generate feeds it tokens that it has seen, as assisted generation does on some releases"
    if counts_itself or isinstance(storage, StaticStorage):
        is_placed = by_slots and call.has_positions and not is_generating
    elif by_slots:
        is_placed = call.has_positions
    elif call.first_slot is not None:
        is_placed = call.first_slot == seen
    else:
        is_placed = _takes(call.decoder.__class__, "cache_position") or _asks_for_mask_sizes(call.model)
    if is_placed:
        return None
    return f"after an eviction this call would not give the new tokens their true positions; {_USE_A_BLOCK}"
