"""Checks on what callers pass, made before anything is changed."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def check_tensor(layer: int, side: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"layer {layer}: {side} must be a tensor, not {type(tensor).__name__}")
    if tensor.ndim != 4:
        raise ValueError(
            f"layer {layer}: {side} must have shape [batch, kv_heads, tokens, head_dim], not {list(tensor.shape)}"
        )
    return tensor


def check_pair(layer: int, keys: Any, values: Any) -> None:
    keys, values = check_tensor(layer, "keys", keys), check_tensor(layer, "values", values)
    # head_dim may differ between the two, as it does under latent attention.
    if keys.shape[:3] != values.shape[:3] or keys.dtype != values.dtype or keys.device != values.device:
        raise ValueError(f"layer {layer}: keys ({_summary(keys)}) and values ({_summary(values)}) disagree")


def check_replaces(layer: int, side: str, new: Tensor, old: Tensor) -> None:
    (batch, heads, _, width), (old_batch, old_heads, _, old_width) = new.shape, old.shape
    if (batch, heads, width, new.dtype, new.device) != (old_batch, old_heads, old_width, old.dtype, old.device):
        raise ValueError(
            f"layer {layer}: the new {side} ({_summary(new)}) must match the stored ones ({_summary(old)}) "
            "in all but the number of tokens"
        )


def same_but_for_tokens(old: Tensor, new: Any) -> tuple[int, int]:
    """Return both lengths if `new` may replace `old`, and (0, -1) otherwise. The quick form of the checks above."""
    if not isinstance(new, Tensor) or new.ndim != 4 or new.dtype is not old.dtype or new.device != old.device:
        return 0, -1
    old_batch, old_heads, old_tokens, old_width = old.shape
    batch, heads, tokens, width = new.shape
    return (old_tokens, tokens) if batch == old_batch and heads == old_heads and width == old_width else (0, -1)


def check_same_batch(layer: int, side: str, new: Tensor, neighbour: Tensor) -> None:
    if new.shape[0] != neighbour.shape[0]:
        raise ValueError(
            f"layer {layer}: the new {side} have batch size {new.shape[0]}, the cache {neighbour.shape[0]}"
        )


def token_count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if count < 0:
        raise ValueError(f"{name} must be 0 or more, not {count}")
    return count


def positive_count(name: str, value: Any) -> int:
    if (count := token_count(name, value)) == 0:
        raise ValueError(f"{name} must be 1 or more, not 0")
    return count


def check_dtype(dtype: object) -> None:
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point torch.dtype, not {dtype!r}")


def row_indices(rows: Tensor | Sequence[int], batch: int) -> Tensor:
    indices = torch.as_tensor(rows)
    if indices.ndim != 1 or not indices.numel():
        raise ValueError(f"rows must be a flat list of at least one batch index, not of shape {list(indices.shape)}")
    if indices.dtype == torch.bool or indices.is_floating_point() or indices.is_complex():
        raise TypeError(f"rows must be integers, not {indices.dtype}")
    # On CUDA an index out of range is a device assertion that ends the process.
    if int(indices.min()) < 0 or int(indices.max()) >= batch:
        raise IndexError(f"rows {indices.tolist()} are out of range for a batch of {batch}")
    return indices.long()


def _summary(tensor: Tensor) -> str:
    return f"{list(tensor.shape)}, {tensor.dtype}, {tensor.device}"
