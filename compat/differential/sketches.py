"""Shrinks a tensor to 16 numbers for each token. Two sketches are about as far apart as their tensors."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

WIDTH = 16
_HUGE = 1e30  # Masks use the lowest number of their dtype for "never".
# A loss or a score may be near zero by chance, and its rounding error is then no smaller.
_LEAST_SCALE_OF_FEW = 0.1

Array = Any  # Of numpy.


@lru_cache(maxsize=8)
def _table(rows: int, device: torch.device) -> Tensor:
    """A longer table starts with the shorter ones."""
    return torch.from_numpy(np.random.RandomState(0).standard_normal((rows, WIDTH)).astype(np.float32)).to(device)


def project(value: Tensor) -> Tensor:
    width = value.shape[-1]
    return value if width <= WIDTH else value @ _table(1 << (width - 1).bit_length(), value.device)[:width]


def as_array(value: Tensor) -> Array:
    return value.detach().cpu().numpy().copy()


def sketch(value: Tensor, is_token: Tensor | None = None) -> Array:
    """`is_token` is false at padding, where releases do differ, and has the shape [batch, tokens]."""
    value = torch.atleast_2d(value.detach()).float()
    small = project(value)
    if not small.abs().max() < _HUGE:
        is_extreme = value.abs() >= _HUGE
        small = project(torch.where(is_extreme, value.sign(), value))
    array = as_array(small)
    if is_token is not None:
        _clear_padding(array, as_array(is_token))
    return array


def _clear_padding(array: Array, is_token: Array) -> None:
    rows, tokens = is_token.shape
    if array.ndim == 2 and len(array) == is_token.size:  # As a mixture of experts has its tokens.
        array[~is_token.reshape(-1)] = 0
    elif array.ndim in (3, 4) and len(array) == rows and array.shape[-2] == tokens:
        # Attention weights have the heads before the tokens.
        np.moveaxis(array, -2, 1)[~is_token] = 0


def distance(old: Array, new: Array) -> float:
    """Give the error of the worst token, relative to a typical token. It is infinite if the two cannot be alike."""
    if old.ndim == new.ndim == 3 and 1 in (old.shape[1], new.shape[1]):  # One side computes only the last position.
        old, new = old[:, -1:], new[:, -1:]
    if old.size != new.size or old.shape[-1] != new.shape[-1]:
        return math.inf
    old, new = (array.reshape(-1, array.shape[-1]) for array in (old, new))
    if old.dtype.kind != "f":
        return 0.0 if np.array_equal(old, new) else math.inf
    if not np.array_equal(np.isnan(old), np.isnan(new)):
        return math.inf
    old, new = (np.nan_to_num(array).astype(np.float64) for array in (old, new))
    norms = np.linalg.norm(old, axis=1)
    typical = math.sqrt((norms**2).sum() / max(np.count_nonzero(norms), 1))
    least = _LEAST_SCALE_OF_FEW if old.shape[-1] < WIDTH else 1 / _HUGE
    return float(np.linalg.norm(old - new, axis=1).max() / max(typical, least))


def worst_entry(old: Array, new: Array) -> float:
    """One wrong logit among 100,000 barely moves the distance, and may still choose the token."""
    if old.shape != new.shape:
        return math.inf
    is_usual = np.abs(old) < _HUGE
    if not np.array_equal(is_usual, np.abs(new) < _HUGE):
        return math.inf
    if not is_usual.all():
        old, new = old[is_usual], new[is_usual]
    return float(np.abs(old - new).max() / max(np.abs(old).max(), _LEAST_SCALE_OF_FEW)) if old.size else 0.0
