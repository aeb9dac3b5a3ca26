"""Keeps count of the tokens that a cache has seen, which an eviction must not change."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._errors import RollbackError, describe, unsupported
from .base import NO_EVICTION, Eviction, Storage
from .states import POSITION_SHIFTS

# What the hooks know of each layer's slots: which are padding, which tokens they hold, and a policy's state.
# Built-in types and tensors only.
PADDING_RECORDS = "_kvcompat_padding"
# What `forward` knows of a padded batch: its mask, the shift of each row's positions, and a sample of each row's keys.
MASK_RECORD = "_kvcompat_mask"
UNPADDED_TOKENS = "_kvcompat_unpadded_tokens"  # Or else how many tokens it has seen without padding.
# The number of tokens that were put in as bare tensors, which do not say whether others came before them.
BARE_TOKENS = "_kvcompat_bare_tokens"
# An evicted layer was given more tokens, which may be new ones or restored ones.
COUNT_UNKNOWN = "_kvcompat_count_unknown"
RECORDS = (PADDING_RECORDS, POSITION_SHIFTS, MASK_RECORD, UNPADDED_TOKENS, BARE_TOKENS, COUNT_UNKNOWN)


def attention_layers(storage: Storage) -> list[int]:
    """List the layers that have keys."""
    return [i for i in range(storage.slots()) if storage.holds_keys(i) and storage.has(i, "keys")]


def seen_by_layer(storage: Storage, layer: int) -> int:
    return storage.counted(layer) + storage.eviction(layer).tokens


def has_evictions(storage: Storage) -> bool:
    return storage.has_records() and any(storage.eviction(layer).tokens for layer in range(storage.slots()))


def has_fillers(cache: Any) -> bool:
    """Tell whether a policy's mask has left some heads shorter than others. The hooks' record has that fourth."""
    records = getattr(cache, "__dict__", {}).get(PADDING_RECORDS, {})
    return any(len(record) > 3 and record[3] for record in records.values())


def is_evicted(storage: Storage) -> bool:
    return has_evictions(storage) or has_fillers(storage.cache)


def out_of_step(storage: Storage, layers: Iterable[int], seen: int) -> int | None:
    """Name a layer that has not seen this many tokens, or was cut to before its eviction."""
    wrong = (i for i in layers if not storage.eviction(i).at_position <= seen_by_layer(storage, i) == seen)
    return next(wrong, None)


def check_count_is_known(cache: Any) -> None:
    if COUNT_UNKNOWN in vars(cache):
        raise unsupported(
            cache, "an evicted layer was given more tokens, which may be new or restored; set view(cache).seen_tokens"
        )


def check_fits_a_tuple(storage: Storage) -> None:
    if is_evicted(storage):
        raise unsupported(
            storage.cache,
            "a tuple cannot say how many tokens were evicted; copy it with dynamic_cache(cache), "
            "or keep seen_tokens beside tuple(view(cache))",
        )


def _seen_by_layers(storage: Storage) -> int:
    return max((seen_by_layer(storage, layer) for layer in attention_layers(storage)), default=0)


def seen_tokens(storage: Storage) -> int:
    # In the middle of a forward pass the early layers are ahead.
    return max(storage.counter(), _seen_by_layers(storage))


def _set_seen_by_layer(storage: Storage, layer: int, seen: int, like: Eviction = NO_EVICTION) -> None:
    stored = storage.stored(layer)
    # transformers sizes masks from the layer's own count, so that has to match the tensor.
    window = storage.window(layer)
    counted = seen if window is not None and stored == window - 1 else stored
    note_lag(storage, layer, seen, counted, like)


def note_lag(storage: Storage, layer: int, seen: int, counted: int, like: Eviction) -> None:
    """`like` tells which tokens are left."""
    storage.set_counted(layer, counted)
    storage.set_eviction(layer, Eviction(seen - counted, seen, *like[2:]) if seen > counted else NO_EVICTION)


def what_is_left(before: Eviction, old: Tensor, new: Tensor) -> Eviction:
    """Describe the tokens of a layer that has had the eviction `before`, and now goes from `old` keys to `new`."""
    if not before.tokens:
        before = Eviction(is_tail=True, padding_lines_up=True)
    dropped = old.shape[2] - new.shape[2]
    if not before.padding_lines_up or dropped < 0:
        return NO_EVICTION
    # A slice is known by its address, without waiting for the device.
    start = old.data_ptr() + dropped * old.stride(2) * old.element_size()
    is_slice = new.data_ptr() == start and new.stride() == old.stride()
    is_end = is_slice or (new.device == old.device and torch.equal(old[:, :, dropped:], new))
    return before if is_end else NO_EVICTION


def set_seen_tokens(storage: Storage, seen: int) -> None:
    layers = attention_layers(storage)
    if seen and not layers:
        raise ValueError("an empty cache has seen no tokens: fill its layers before setting seen_tokens")
    stored = max(map(storage.stored, layers), default=0)
    if seen < stored:
        raise ValueError(f"seen_tokens cannot be {seen} while {stored} tokens are stored; truncate() rolls back")
    for layer in layers:
        if seen != seen_by_layer(storage, layer):
            _set_seen_by_layer(storage, layer, seen)
    storage.set_counter(seen)
    for name in (BARE_TOKENS, COUNT_UNKNOWN):
        vars(storage.cache).pop(name, None)


def align_ends(storage: Storage) -> None:
    """Treat the shorter layers as having had tokens evicted."""
    seen = seen_tokens(storage)
    for layer in attention_layers(storage):
        if 0 < seen_by_layer(storage, layer) < seen:
            _set_seen_by_layer(storage, layer, seen)


def put_keys(storage: Storage, layer: int, keys: Tensor) -> None:
    """Store a layer's keys. Fewer tokens than it has seen is an eviction."""
    is_filled, tokens = storage.has(layer, "keys"), keys.shape[-2]
    if is_filled and storage.stored(layer) == tokens:
        storage.put(layer, "keys", keys)
        return
    seen = max(tokens, seen_by_layer(storage, layer) if is_filled else 0)
    old = storage.get(layer, "keys")
    left = NO_EVICTION if old is None else what_is_left(storage.eviction(layer), old, keys)
    storage.put(layer, "keys", keys)
    _set_seen_by_layer(storage, layer, seen, left)
    storage.raise_counter(seen)


def replace_plain(storage: Storage, layer: int, keys: Tensor, values: Tensor, old: Tensor) -> bool:
    """The quick way to store fewer tokens in a layer that `plain` gave. False leaves it to `put_keys`."""
    before = storage.eviction(layer)
    seen = storage.counted(layer) + before.tokens
    if storage.window(layer) is not None or not storage.swap(layer, keys, values):
        return False
    note_lag(storage, layer, seen, keys.shape[2], what_is_left(before, old, keys))
    storage.raise_counter(seen)
    return True


def _lost(storage: Storage, position: int, reason: str) -> RollbackError:
    return RollbackError(f"{describe(storage.cache)}: cannot roll back to {position} tokens, because {reason}")


def check_not_before_eviction(storage: Storage, position: int) -> None:
    for layer in attention_layers(storage):
        if position < (evicted_at := storage.eviction(layer).at_position) and position < seen_by_layer(storage, layer):
            raise _lost(storage, position, f"layer {layer} had an eviction at {evicted_at} tokens")


def lengths_after_rollback(storage: Storage, position: int) -> dict[int, int]:
    """Work out how many tokens each layer keeps when the cache goes back to `position`."""
    lost = partial(_lost, storage, position)
    if storage.counter() > _seen_by_layers(storage):
        raise lost("tokens were removed from its lists directly, and it is not known which")
    if len({seen_by_layer(storage, layer) for layer in attention_layers(storage)} - {0}) > 1:
        raise lost("its layers have seen different numbers of tokens; setting seen_tokens aligns their ends")
    check_not_before_eviction(storage, position)
    lengths = {}
    for layer in attention_layers(storage):
        stored, surplus = storage.stored(layer), max(seen_by_layer(storage, layer) - position, 0)
        if surplus and storage.counted(layer) > stored:
            raise lost(f"earlier tokens have left the sliding window of layer {layer}")
        lengths[layer] = stored - surplus
    return lengths


def copy_counts(source: Storage, target: Storage) -> None:
    """Give `target`, which was just filled from `source`, the same positions."""
    for layer in attention_layers(source):
        seen = seen_by_layer(source, layer)
        if seen == seen_by_layer(target, layer):
            continue
        if source.window(layer) is not None and source.window(layer) == target.window(layer):
            target.set_counted(layer, source.counted(layer))
        missing = seen - target.counted(layer)
        eviction = source.eviction(layer)
        target.set_eviction(layer, eviction if missing == eviction.tokens else Eviction(missing, seen))
    target.set_counter(seen_tokens(source))


def copy_records(source: object, target: object) -> None:
    for name in RECORDS:
        if (record := getattr(source, name, None)) is not None:
            setattr(target, name, record)
