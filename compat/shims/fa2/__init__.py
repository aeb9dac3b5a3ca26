"""`check`, `repair` and `guard`: FlashAttention-2's input contract, without a launch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsInt

import torch
from torch import Tensor

from . import contract
from .calls import check_call, intercepted
from .entry_points import entry_points
from .tensors import ContractError, ContractWarning, layout_problem

__all__ = ["ContractError", "ContractWarning", "check", "guard", "repair"]


def check(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: SupportsInt | None = None,
    max_seqlen_k: SupportsInt | None = None,
    cache_seqlens: Tensor | int | None = None,
    new_k: Tensor | None = None,
    new_v: Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    block_table: Tensor | None = None,
) -> None:
    """Raise ContractError unless the kernel can read these inputs as they are.

    The tensors are [batch, tokens, heads, head_dim], or with `cu_seqlens` [total_tokens, heads, head_dim].
    With `cache_seqlens`, `k` and `v` are the caches of `flash_attn_with_kvcache`, which appends `new_k` and `new_v`.
    """
    is_varlen = any(given is not None for given in (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k))
    is_cached = any(given is not None for given in (cache_seqlens, new_k, new_v, cache_batch_idx))
    if is_varlen and is_cached:
        raise TypeError("the varlen arguments and the kvcache arguments belong to different entry points")
    if is_varlen:
        contract.check_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    elif is_cached or block_table is not None:
        contract.check_kvcache(q, k, v, new_k, new_v, cache_seqlens, cache_batch_idx, None, block_table)
    else:
        contract.check_dense(q, k, v)


def repair(tensor: Tensor) -> Tensor:
    """Return `tensor` itself if the kernel can read its memory, and otherwise a copy that it can."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
    # contiguous() would hand back a misaligned tensor unchanged.
    return tensor.clone(memory_format=torch.contiguous_format) if layout_problem(tensor) else tensor


@contextmanager
def guard() -> Iterator[None]:
    """Check every call to flash-attn 2, 3 or 4 or to a loaded Hub kernel, in any thread, before its launch.

    A call with lengths on the GPU waits for the device, to read them.
    """
    with intercepted(check_call):
        if not (guarded := entry_points()):
            _warn("flash-attn is not installed and no Hub kernel is loaded, so fa2.guard() checks nothing")
        yield
        if guarded and entry_points().keys() - guarded.keys():
            _warn("a FlashAttention kernel was loaded inside fa2.guard(), which saw none of its calls")


def _warn(text: str) -> None:
    warnings.warn(f"{text}. Load a model that uses a Hub kernel before the block.", ContractWarning, stacklevel=4)
