"""Remembers between passes what each slot of a layer holds, once an eviction has moved it or a policy has state.

The record is on the cache. Beam search and users reorder a cache by many routes, so the record has a sample of each
row's keys, by which it finds its rows again and notices any other edit.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage.base import Storage
from .._storage.positions import PADDING_RECORDS
from .padding import Padding

_EDITED = "the positions of a layer are not known once its tokens have been edited outside compress()"


class Slots(NamedTuple):
    """The first two describe what the last eviction kept. Later slots are the end of the sequence."""

    hidden: Tensor | None = None  # Padding, and what only fills up a shorter head.
    places: Tensor | str | None = None  # A string says why they are unknown.
    evicted_at: int = 0
    has_fillers: bool = False
    state: Mapping[str, Tensor] = MappingProxyType({})


UNTOUCHED = Slots()


class _Record(NamedTuple):
    """It is stored as a plain tuple. Older pickles have only the first three items."""

    at_position: int
    hidden: Tensor | None
    samples: Tensor  # For each row, one number from each key, and then its amount of padding.
    has_fillers: bool = False
    places: Tensor | str | None = _EDITED
    state: dict[str, Tensor] | None = None
    evicted: int | None = None
    evicted_at: int | None = None

    @property
    def slots(self) -> Slots:
        evicted_at = self.at_position if self.evicted_at is None else self.evicted_at
        return Slots(self.hidden, self.places, evicted_at, self.has_fillers, self.state or {})


def remember(storage: Storage, padding: Padding, changed: Mapping[int, tuple[Slots, Any]]) -> None:
    """Record each layer's slots, with the layer's `Eviction` at the time when they were true."""
    records = dict(vars(storage.cache).get(PADDING_RECORDS, {}))
    for layer, (slots, (evicted, position, *_)) in changed.items():
        records.pop(layer, None)
        if slots.evicted_at or slots.state:
            samples = torch.cat(_samples(storage, layer, storage.stored(layer), padding, slots.evicted_at), 1)
            facts = slots.has_fillers, slots.places, dict(slots.state), evicted, slots.evicted_at
            records[layer] = position, slots.hidden, samples.float(), *facts
    if records or PADDING_RECORDS in vars(storage.cache):
        vars(storage.cache)[PADDING_RECORDS] = records


def forget(storage: Storage) -> None:
    vars(storage.cache).pop(PADDING_RECORDS, None)


def recall(storage: Storage, padding: Padding, *, keeps_its_rows: bool) -> tuple[dict[int, Slots], bool]:
    """Return the slots of the layers that were touched, in the rows' present order, and whether the record holds."""
    records = {layer: _Record(*items) for layer, items in vars(storage.cache).get(PADDING_RECORDS, {}).items()}
    current = {layer: record for layer, record in records.items() if _is_current(storage, layer, record)}
    found, rows = {layer: record.slots for layer, record in current.items()}, None
    if current:
        old, new = _old_and_new_samples(storage, padding, current)
        if old.shape[1] != new.shape[1]:
            found = {}
        elif (len(old) > 1 and not keeps_its_rows) or not torch.equal(old, new):
            rows = _old_rows(storage, old, new, found.values())
            found = {} if rows is None else {layer: _of_rows(slots, rows) for layer, slots in found.items()}
    is_unchanged = len(found) == len(records) and (rows is None or rows == list(range(len(old))))
    for layer in range(storage.slots()):
        if layer not in found and (lost := _without_record(storage, layer, padding, records.get(layer))):
            found[layer] = lost
    return found, is_unchanged


def _is_current(storage: Storage, layer: int, record: _Record) -> bool:
    evicted, position, *_ = storage.eviction(layer)
    if record.at_position != position or record.evicted not in (None, evicted):
        return False
    return storage.stored(layer) >= max(record.slots.evicted_at - evicted, 1)


def _without_record(storage: Storage, layer: int, padding: Padding, lost: _Record | None) -> Slots | None:
    evicted, position, *_ = storage.eviction(layer)
    if lost is not None and (lost.has_fillers or lost.state):
        raise unsupported(
            storage.cache,
            f"layer {layer} has been edited or has lost its attention mask, so a policy's mask or state no longer "
            "fits it. Evict through compress() alone, and go on passing the attention mask of the whole sequence",
        )
    if not evicted:
        return None
    was_padded = lost is not None and lost.at_position == position and lost.hidden is not None
    if was_padded or (padding.masked is not None and padding.masked[:, :position].any()):
        raise unsupported(
            storage.cache,
            f"it is not known which tokens of layer {layer} are padding. Evict from a padded batch through compress() "
            "alone, and go on passing the attention mask of the whole sequence",
        )
    return Slots(None, _EDITED, position)


def _samples(storage: Storage, layer: int, slots: int, padding: Padding, evicted_at: int) -> list[Tensor]:
    keys = (storage.plain(layer) or [storage.get(layer, "keys")])[0]
    assert keys is not None
    numbers = keys.detach()[:, :, :slots, 0].flatten(1)
    if padding.masked is None:
        return [numbers, numbers.new_zeros(len(keys), 1, dtype=torch.float32)]
    return [numbers, padding.masked[:, :evicted_at].sum(1, keepdim=True).to(keys.device, torch.float32)]


def _old_and_new_samples(storage: Storage, padding: Padding, records: dict[int, _Record]) -> tuple[Tensor, Tensor]:
    """Rows are told apart by all layers at once: the first layer's keys do not depend on evicted tokens."""
    old, new = [], []
    for layer, record in records.items():
        heads, stored = _heads(record), storage.stored(layer)
        sampled = (record.samples.shape[1] - 1) // heads
        if sampled > stored:  # It was rolled back.
            old += [record.samples[:, :-1].unflatten(1, (heads, -1))[:, :, :stored].flatten(1), record.samples[:, -1:]]
        else:
            old.append(record.samples)
        new += _samples(storage, layer, sampled, padding, record.slots.evicted_at)
    device = new[0].device
    joined = (torch.cat([part.to(device) for part in parts], 1).float().nan_to_num() for parts in (old, new))
    return next(joined), next(joined)


def _heads(record: _Record) -> int:
    described = (record.hidden, record.places, *(record.state or {}).values())
    return next((tensor.shape[1] for tensor in described if isinstance(tensor, Tensor)), 1)


def _old_rows(storage: Storage, old: Tensor, new: Tensor, layers: Iterable[Slots]) -> list[int] | None:
    """Say where each row was, or None if one is new."""
    before, now = _digests(old), _digests(new)
    if not set(now) <= set(before):
        return None
    twins = [before.index(digest) for digest in before]
    if len(set(before)) < len(before):
        for tensor in (tensor for slots in layers for tensor in (slots.hidden, *slots.state.values())):
            if tensor is not None and not torch.allclose(tensor.float(), tensor[twins].float(), 1e-2, 1e-4, True):
                raise unsupported(
                    storage.cache,
                    "two rows hold the same keys while the policy's masks or state differ, so they cannot be followed",
                )
    rows = list(range(len(now))) if now == before else [before.index(digest) for digest in now]
    return rows if torch.equal(old[rows], new) else None


def _digests(samples: Tensor) -> list[int]:
    """Comparing every row with every other would grow with the square of the batch."""
    mixers = torch.arange(1, samples.shape[1] + 1, device=samples.device) * 0x9E3779B97F4A7C1
    digests: list[int] = ((samples.view(torch.int32) ^ mixers) * (mixers | 1)).sum(1).tolist()
    return digests


def _of_rows(slots: Slots, rows: list[int]) -> Slots:
    def chosen(tensor: Any) -> Any:
        return tensor[rows] if isinstance(tensor, Tensor) and rows != list(range(len(tensor))) else tensor

    state = {name: chosen(tensor) for name, tensor in slots.state.items()}
    return slots._replace(hidden=chosen(slots.hidden), places=chosen(slots.places), state=state)
