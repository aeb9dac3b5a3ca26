"""`forward` remembers a batch's padding on its cache, so that each row goes on as it would alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage import positions
from .._storage.base import Storage
from .._storage.own import HeldStorage
from .._storage.quantized import QuantizedStorage


class PaddingRecord(NamedTuple):
    """It is stored as a plain tuple."""

    mask: Tensor
    shifts: Tensor | None  # A row's position less the real tokens before it. None leaves positions to the model.
    sample: Tensor | None = None  # One number of each stored key, by which rows are found after any reorder.


def fill_in(
    storage: Storage, inputs: dict[str, Any], seen: int, tokens: Tensor, counts_from_0: Callable[[], bool]
) -> PaddingRecord | None:
    """Add the mask and the positions that the caller has left out. None means that there is no padding."""
    mask, places, (rows, new) = inputs.get("attention_mask"), inputs.get("position_ids"), tokens.shape[:2]
    record = _recalled(storage, seen, mask) if seen else None
    if mask is None and record is not None:
        mask = inputs["attention_mask"] = torch.nn.functional.pad(record.mask, (0, new), value=1)
    if not isinstance(mask, Tensor) or mask.shape != (rows, seen + new) or mask.all():
        return None
    real_before, shifts = (mask != 0).cumsum(1)[:, -new:] - 1, record and record.shifts
    # Positions that count the padding go on from earlier ones that did not.
    if places is not None and (shifts is None or not _are_indices(places, seen)):
        return PaddingRecord(mask, places[:, -1:].to(mask.device) - real_before[:, -1:] if places.ndim == 2 else None)
    if record is None and counts_from_0():
        shifts = _shifts_without_a_record(storage, mask, seen)
    if shifts is not None:
        inputs["position_ids"] = (real_before + shifts).clamp(min=0)
    return PaddingRecord(mask, shifts)


def _are_indices(places: Tensor, seen: int) -> bool:
    return places.ndim == 2 and bool((places == seen + torch.arange(places.shape[1], device=places.device)).all())


def _shifts_without_a_record(storage: Storage, mask: Tensor, seen: int) -> Tensor:
    """A mask may hide tokens that came in as real ones, and that have used up their positions."""
    if not mask[:, vars(storage.cache).get(positions.UNPADDED_TOKENS, 0) : seen].all():
        raise unsupported(
            storage.cache, "forward has not seen this padding, so the positions are not known; pass position_ids"
        )
    return (mask[:, :seen] == 0).sum(1, keepdim=True)


def remember(storage: Storage, record: PaddingRecord | None, seen: int) -> None:
    state = vars(storage.cache)
    state.pop(positions.UNPADDED_TOKENS if record else positions.MASK_RECORD, None)
    if record is None:
        state[positions.UNPADDED_TOKENS] = seen
    else:
        state[positions.MASK_RECORD] = record.mask.clone(), record.shifts, _sample(storage)


def _sample(storage: Storage) -> Tensor | None:
    """A holder is changed only through a view, which keeps the record in step."""
    if isinstance(storage, HeldStorage) or not (layers := positions.attention_layers(storage)):
        return None
    keys = storage.get(layers[-1], "keys")
    return None if keys is None else keys.detach()[:, 0, :, 0].float().clone()


def _recalled(storage: Storage, seen: int, given: Any) -> PaddingRecord | None:
    """The cache may have been rolled back, reordered, extended or filled anew since."""
    if (found := vars(storage.cache).get(positions.MASK_RECORD)) is None:
        return None
    record = PaddingRecord(*found)
    known = min(seen, record.mask.shape[1])
    if given is None:
        if known < seen or (rows := _rows_by_keys(storage, record, seen)) is None:
            reason = "it held a padded batch, and has been changed since outside forward; pass attention_mask"
            raise unsupported(storage.cache, reason)
    elif (
        getattr(given, "ndim", 0) != 2
        or given.shape[1] <= seen
        or (rows := _matching_rows(record.mask[:, :known] != 0, given[:, :known] != 0)) is None
    ):
        return None
    return PaddingRecord(record.mask[rows, :known], None if record.shifts is None else record.shifts[rows])


def _rows_by_keys(storage: Storage, record: PaddingRecord, seen: int) -> list[int] | None:
    old, now = record.sample, _sample(storage)
    if old is None or now is None:
        return list(range(len(record.mask)))
    # Both end at a known position, and only what they share is compared.
    old = old[:, : max(old.shape[1] - (record.mask.shape[1] - seen), 0)]
    if not (shared := min(old.shape[1], now.shape[1])):
        return list(range(len(old))) if len(old) == len(now) else None
    old, now = old[:, -shared:].nan_to_num(), now[:, -shared:].to(old).nan_to_num()
    if isinstance(storage, QuantizedStorage):  # It may have been rounded again.
        nearest: list[int] = torch.cdist(now, old, p=1).argmin(1).tolist()
        return nearest
    return _matching_rows(old, now)


def _matching_rows(old: Tensor, now: Tensor) -> list[int] | None:
    if torch.equal(old, now):
        return list(range(len(old)))
    matches = torch.stack([(old == row).all(1) for row in now])
    return matches.int().argmax(1).tolist() if matches.any(1).all() else None
