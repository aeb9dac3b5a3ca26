"""Keeps count of the tokens that a cache has seen, which an eviction must not change."""

from torch import Tensor

from .._errors import describe
from .base import NO_EVICTION, Eviction, Storage
from .states import POSITION_SHIFTS

# What the hooks know of each layer's slots: which are padding, which tokens they hold, and a policy's state.
# Built-in types and tensors only.
PADDING_RECORDS = "_kvcompat_padding"


def attention_layers(storage: Storage) -> list[int]:
    """List the layers that have keys."""
    return [i for i in range(storage.slots()) if storage.holds_keys(i) and storage.has(i, "keys")]


def seen_by_layer(storage: Storage, layer: int) -> int:
    return storage.counted(layer) + storage.eviction(layer).tokens


def has_evictions(storage: Storage) -> bool:
    return any(storage.eviction(layer).tokens for layer in range(storage.slots()))


def _seen_by_layers(storage: Storage) -> int:
    return max((seen_by_layer(storage, layer) for layer in attention_layers(storage)), default=0)


def seen_tokens(storage: Storage) -> int:
    # In the middle of a forward pass the early layers are ahead.
    return max(storage.counter(), _seen_by_layers(storage))


def _set_seen_by_layer(storage: Storage, layer: int, seen: int) -> None:
    stored = storage.stored(layer)
    # transformers sizes masks from the layer's own count, so that has to match the tensor.
    window = storage.window(layer)
    counted = seen if window is not None and stored == window - 1 else stored
    _note_lag(storage, layer, seen, counted)


def _note_lag(storage: Storage, layer: int, seen: int, counted: int) -> None:
    storage.set_counted(layer, counted)
    storage.set_eviction(layer, Eviction(seen - counted, seen) if seen > counted else NO_EVICTION)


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
    storage.put(layer, "keys", keys)
    _set_seen_by_layer(storage, layer, seen)
    storage.raise_counter(seen)


def replace_plain(storage: Storage, layer: int, keys: Tensor, values: Tensor, old_tokens: int, tokens: int) -> bool:
    """The quick way to store as many tokens or fewer in a layer that `plain` gave. False leaves it to `put_keys`."""
    if tokens == old_tokens:
        return storage.swap(layer, keys, values)
    seen = seen_by_layer(storage, layer)
    if storage.window(layer) is not None or not storage.swap(layer, keys, values):
        return False
    _note_lag(storage, layer, seen, tokens)
    storage.raise_counter(seen)
    return True


def lengths_after_rollback(storage: Storage, position: int) -> dict[int, int]:
    """Work out how many tokens each layer keeps when the cache goes back to `position`."""

    def lost(reason: str) -> ValueError:
        return ValueError(f"{describe(storage.cache)}: cannot roll back to {position} tokens, because {reason}")

    if storage.counter() > _seen_by_layers(storage):
        raise lost("tokens were removed from its lists directly, and it is not known which")
    if len({seen_by_layer(storage, layer) for layer in attention_layers(storage)} - {0}) > 1:
        raise lost("its layers have seen different numbers of tokens; setting seen_tokens aligns their ends")
    lengths = {}
    for layer in attention_layers(storage):
        stored, surplus = storage.stored(layer), max(seen_by_layer(storage, layer) - position, 0)
        evicted_at = storage.eviction(layer).at_position
        if surplus and position < evicted_at:
            raise lost(f"layer {layer} had an eviction at {evicted_at} tokens")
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
        at_position = source.eviction(layer).at_position if missing == source.eviction(layer).tokens else seen
        target.set_eviction(layer, Eviction(missing, at_position))
    target.set_counter(seen_tokens(source))


def copy_records(source: object, target: object) -> None:
    for name in (PADDING_RECORDS, POSITION_SHIFTS):
        if (record := getattr(source, name, None)) is not None:
            setattr(target, name, record)
