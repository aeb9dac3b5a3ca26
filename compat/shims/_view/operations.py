"""Rolling back, reordering and emptying a whole cache, with all that the shims have noted on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from .._errors import unsupported
from .._storage import positions
from .._storage.base import EVICTION_ATTRIBUTE, NO_EVICTION, Storage
from .._storage.states import POSITION_SHIFTS
from .._validate import row_indices
from .overrides import check_own_length, own_method


def roll_back(storage: Storage, tokens: int) -> None:
    surplus = positions.seen_tokens(storage) - tokens
    if surplus <= 0:
        return
    crop = own_method(storage, "crop")
    lengths = positions.lengths_after_rollback(storage, tokens)
    with undone_on_error(storage.cache):
        if crop is not None:
            # A negative count is the one form of crop() that every release reads alike.
            crop(-surplus)
            if any(storage.stored(layer) != length for layer, length in lengths.items()):
                raise unsupported(storage.cache, f"its crop(-{surplus}) did not remove the last {surplus} tokens")
        else:
            for layer, length in lengths.items():
                if length < storage.stored(layer):
                    storage.cut(layer, length)
        storage.set_counter(tokens)
        check_own_length(storage, tokens, "crop")
    state = vars(storage.cache)
    if tokens < state.get(POSITION_SHIFTS, (None, 0))[1]:
        del state[POSITION_SHIFTS]
    if state.get(positions.UNPADDED_TOKENS, 0) > tokens:
        state[positions.UNPADDED_TOKENS] = tokens
    if (record := state.get(positions.MASK_RECORD)) and (extra := record[0].shape[1] - tokens) > 0:
        mask, shifts, sample = record
        state[positions.MASK_RECORD] = mask[:, :-extra], shifts, None if sample is None else sample[:, :-extra]


def reorder(storage: Storage, rows: Tensor | Sequence[int]) -> None:
    reorder_cache = own_method(storage, "reorder_cache")
    layers = positions.attention_layers(storage)
    first = storage.get(layers[0], "keys") if layers else None
    batch = storage.other_batch_size() if first is None else len(first)
    if batch is None:
        return
    indices = row_indices(rows, batch)
    with undone_on_error(storage.cache):
        if reorder_cache is not None:
            reorder_cache(indices)
        else:
            storage.select_all_rows(indices, batch)
    state = vars(storage.cache)
    if POSITION_SHIFTS in state:
        shifts, since = state[POSITION_SHIFTS]
        state[POSITION_SHIFTS] = shifts.expand(batch, 1)[indices.to(shifts.device)], since
    if (record := state.get(positions.MASK_RECORD)) and len(record[0]) == batch:
        state[positions.MASK_RECORD] = tuple(None if part is None else part[indices.to(part.device)] for part in record)


def reset(storage: Storage) -> None:
    own_reset = own_method(storage, "reset")
    with undone_on_error(storage.cache):
        for layer in positions.attention_layers(storage):
            storage.set_eviction(layer, NO_EVICTION)
        if own_reset is not None:
            own_reset()
        # An override that relies on the inherited reset() keeps its tokens until 5.17.
        # https://github.com/huggingface/transformers/pull/48809
        if own_reset is None or storage.written("keys"):
            storage.clear()
        forget_sequence(storage)
        check_own_length(storage, 0, "reset")
    if storage.filled_flags is not None:
        storage.filled_flags.update(dict.fromkeys(storage.filled_flags, False))


def forget_sequence(storage: Storage) -> None:
    storage.set_counter(0)
    state = vars(storage.cache)
    for name in (*positions.RECORDS, EVICTION_ATTRIBUTE):
        state.pop(name, None)
    for layer in state.get("layers", ()):
        getattr(layer, "__dict__", {}).pop(EVICTION_ATTRIBUTE, None)


@contextmanager
def undone_on_error(cache: Any) -> Iterator[None]:
    """Restore the attributes of the cache and its layers. Tensors changed in place stay changed."""
    state = vars(cache)
    owners = [cache, *state.get("layers", ()), state.get("cache_processor")]
    namespaces = [vars(owner) for owner in owners if hasattr(owner, "__dict__")]
    members = [value for namespace in namespaces for value in namespace.values() if isinstance(value, (list, dict))]
    saved: list[tuple[Any, Any]] = [(container, container.copy()) for container in (*namespaces, *members)]
    try:
        yield
    except BaseException:
        for container, content in saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(content)
        raise
