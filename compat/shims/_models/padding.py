"""`forward` remembers a batch's padding on its cache, so that each row goes on as it would alone."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage import positions
from .._storage.base import Storage
from .._storage.own import HeldStorage
from .._storage.quantized import QuantizedStorage


class Record(NamedTuple):
    """It is stored as a plain tuple."""

    mask: Tensor
    shifts: Tensor | None  # A row's position less the real tokens before it. None leaves positions to the model.
    sample: Tensor | None = None  # One number of each stored key, by which rows are found after any reorder.


def fill_in(storage: Storage, inputs: dict[str, Any], seen: int, tokens: Tensor, *, counts: bool) -> Record | None:
    """Add the mask and the positions that the caller has left out. `counts` tells that positions start at 0."""
    mask, places, (rows, new) = inputs.get("attention_mask"), inputs.get("position_ids"), tokens.shape[:2]
    is_all_given = mask is not None and places is not None
    record = _recalled(storage, seen, mask) if seen and not is_all_given else None
    if mask is None and record is not None:
        mask = inputs["attention_mask"] = torch.nn.functional.pad(record.mask, (0, new), value=1)
    if not isinstance(mask, Tensor) or mask.shape != (rows, seen + new) or mask.all():
        return None
    real_before = (mask != 0).cumsum(1)[:, -new:] - 1
    if places is not None:
        return Record(mask, places[:, -1:] - real_before[:, -1:] if places.ndim == 2 else None)
    shifts = torch.zeros_like(real_before[:, :1]) if counts else record and record.shifts
    if shifts is not None:
        inputs["position_ids"] = (real_before + shifts).clamp(min=0)
    return Record(mask, shifts)


def remember(storage: Storage, record: Record | None) -> None:
    if record is None:
        vars(storage.cache).pop(positions.MASK_RECORD, None)
    else:
        vars(storage.cache)[positions.MASK_RECORD] = record.mask.clone(), record.shifts, _sample(storage)


def _sample(storage: Storage) -> Tensor | None:
    """A quantized layer is rounded again and again. Those caches, and holders, are reordered through a view."""
    if isinstance(storage, (QuantizedStorage, HeldStorage)) or not (layers := positions.attention_layers(storage)):
        return None
    keys = storage.get(layers[-1], "keys")
    return None if keys is None else keys.detach()[:, 0, :, 0].clone()


def _recalled(storage: Storage, seen: int, given: Any) -> Record | None:
    """The cache may have been rolled back, reordered, extended or filled anew since."""
    if (found := vars(storage.cache).get(positions.MASK_RECORD)) is None:
        return None
    record = Record(*found)
    if given is None:
        rows = _rows_by_keys(storage, record, seen)
    elif getattr(given, "ndim", 0) == 2 and given.shape[1] > seen:
        known = min(seen, record.mask.shape[1])
        rows = _matching_rows(record.mask[:, :known] != 0, given[:, :known] != 0)
    else:
        return None
    if rows is None and given is None:
        raise unsupported(
            storage.cache, "it held a padded batch, and its keys have been changed since; pass attention_mask"
        )
    if rows is None:
        return None
    mask = torch.nn.functional.pad(record.mask[rows], (0, seen - record.mask.shape[1]), value=1)
    return Record(mask, None if record.shifts is None else record.shifts[rows])


def _rows_by_keys(storage: Storage, record: Record, seen: int) -> list[int] | None:
    old, now, end = record.sample, _sample(storage), record.mask.shape[1]
    if old is None or now is None:
        return list(range(len(record.mask)))
    # Both end at a known position, and only what they share is compared.
    old, now = old[:, : old.shape[1] - max(end - seen, 0)], now[:, : max(now.shape[1] - max(seen - end, 0), 0)]
    if not (shared := min(old.shape[1], now.shape[1])):
        return list(range(len(old))) if len(old) == len(now) else None
    return _matching_rows(old[:, -shared:].nan_to_num(), now[:, -shared:].to(old).nan_to_num())


def _matching_rows(old: Tensor, now: Tensor) -> list[int] | None:
    if torch.equal(old, now):
        return list(range(len(old)))
    matches = torch.stack([(old == row).all(1) for row in now])
    return matches.int().argmax(1).tolist() if matches.any(1).all() else None
