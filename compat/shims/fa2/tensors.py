"""What FlashAttention-2 needs of each single tensor."""

from typing import Any

import torch
from torch import Tensor

_LOAD_BYTES = 16  # The kernel reads 128 bits at a time.
_HEAD_MULTIPLE = 8  # flash-attn pads any other head size into a new tensor.
DTYPES = {torch.float16, torch.bfloat16}  # Whoever replaces half precision by float32 adds that.


class ContractError(ValueError):
    """FlashAttention-2 would reject these inputs, read out of bounds or give a wrong result."""


class ContractWarning(RuntimeWarning):
    """The call is safe, but may not do what was meant."""


def layout_problem(tensor: Tensor) -> str | None:
    """Say why the kernel could not read this memory. Being contiguous is neither needed nor enough."""
    if not tensor.ndim or not tensor.numel():
        return None
    strides = tensor.stride()
    if strides[-1] != 1:
        return f"has strides {strides}, and the last must be 1. Was head_dim transposed, or sliced with a step?"
    if tensor.shape[-1] % _HEAD_MULTIPLE:
        return None
    if offset := tensor.data_ptr() % _LOAD_BYTES:
        return (
            f"starts {offset} bytes past a {_LOAD_BYTES}-byte boundary, and must be aligned to one. "
            "Is it a slice of head_dim, or of a flat buffer?"
        )
    multiple = _LOAD_BYTES // tensor.element_size()
    if any(stride % multiple for stride, size in zip(strides[:-1], tensor.shape, strict=False) if size > 1):
        return (
            f"has strides {strides}, and all but the last must be multiples of {multiple} to keep its rows aligned. "
            "Was it cut from a wider tensor?"
        )
    return None


def check_operand(name: str, tensor: Any, axes: tuple[str, ...], q: Tensor | None, *, is_copied: bool) -> Tensor:
    """With `is_copied`, flash-attn's wrapper will fix a last stride that is not 1."""
    if not isinstance(tensor, Tensor):
        raise ContractError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.ndim != len(axes):
        raise ContractError(
            f"{name} has shape {list(tensor.shape)}, and must be [{', '.join(axes)}]. "
            "Only with cu_seqlens are the rows of a batch joined into one dimension."
        )
    if tensor.dtype not in DTYPES:
        raise ContractError(
            f"{name} has dtype {tensor.dtype}, and must be float16 or bfloat16. Was the model or the cache upcast?"
        )
    if q is not None and tensor.dtype != q.dtype:
        raise ContractError(
            f"{name} has dtype {tensor.dtype}, and must have q's {q.dtype}. Does the cache store another dtype?"
        )
    if q is not None and tensor.device != q.device:
        raise ContractError(f"{name} is on {tensor.device}, and must be on q's device {q.device}. Was it offloaded?")
    if not (is_copied and tensor.stride(-1) != 1) and (problem := layout_problem(tensor)):
        raise ContractError(f"{name} {problem} fa2.repair() gives a readable copy.")
    return tensor


def read_integers(
    name: str, tensor: Any, q: Tensor, ndim: int = 1, entries: int | None = None, *, is_copied: bool = False
) -> list[Any]:
    """Return the values of a tensor of lengths or indices. On a GPU this waits for the device."""
    if not isinstance(tensor, Tensor):
        raise ContractError(f"{name} must be an int32 tensor, not {type(tensor).__name__}")
    if tensor.dtype != torch.int32:
        raise ContractError(
            f"{name} has dtype {tensor.dtype}, and must be int32. cumsum() gives int64 unless it is told the dtype."
        )
    if tensor.device != q.device:
        raise ContractError(f"{name} is on {tensor.device}, and must be on q's device {q.device}")
    if tensor.ndim != ndim or entries not in (None, len(tensor)):
        count = "" if entries is None else f" and {entries} entries along the first"
        raise ContractError(f"{name} has shape {list(tensor.shape)}, and must have {ndim} dimension(s){count}")
    if not is_copied and tensor.stride(-1) != 1 and tensor.shape[-1] > 1:
        raise ContractError(f"{name} has strides {tensor.stride()}, and must be contiguous. Was it sliced with a step?")
    values: list[Any] = tensor.tolist()
    return values
