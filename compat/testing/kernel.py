"""The reference kernel: flash-attn's three entry points, as the contract followed by exact attention."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..shims.fa2 import contract

Window = tuple[int, int]


def exact_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, causal: bool, window: Window, softcap: float
) -> Tensor:
    """Attend within [..., tokens, heads, head_dim], in float32. The last query lines up with the last key."""
    groups, queries, keys = q.shape[-2] // k.shape[-2], q.shape[-3], k.shape[-3]
    k, v = (tensor.float().repeat_interleave(groups, -2) for tensor in (k, v))
    scores = torch.einsum("...qhd,...khd->...hqk", q.float(), k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = torch.arange(keys, device=q.device) - torch.arange(keys - queries, keys, device=q.device)[:, None]
    left, right = window[0], 0 if causal else window[1]
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    # A query that sees no key gets zeros.
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden, 0)
    return torch.einsum("...hqk,...khd->...qhd", weights, v).to(q.dtype)


def _refuse(**options: Any) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise NotImplementedError(f"the reference kernel has no `{name}`")


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    _refuse(dropout_p=dropout_p, alibi_slopes=alibi_slopes, return_attn_probs=return_attn_probs)
    contract.check_dense(q, k, v, wrapped=True)
    return exact_attention(q, k, v, softmax_scale, causal, window_size, softcap)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor:
    _refuse(
        dropout_p=dropout_p, alibi_slopes=alibi_slopes, return_attn_probs=return_attn_probs, block_table=block_table
    )
    contract.check_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k), None, wrapped=True)
    spans = (itertools.starmap(slice, itertools.pairwise(cu.tolist())) for cu in (cu_seqlens_q, cu_seqlens_k))
    options = softmax_scale, causal, window_size, softcap
    outputs = [exact_attention(q[own], k[seen], v[seen], *options) for own, seen in zip(*spans, strict=True)]
    # The real kernel leaves the spare rows of a padded batch uninitialized.
    return torch.cat([*outputs, torch.full_like(q[int(cu_seqlens_q[-1]) :], torch.nan)])


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor:
    _refuse(rotary_cos=rotary_cos, rotary_sin=rotary_sin, block_table=block_table)
    _refuse(alibi_slopes=alibi_slopes, return_softmax_lse=return_softmax_lse)
    contract.check_kvcache(q, k_cache, v_cache, k, v, cache_seqlens, cache_batch_idx, cache_leftpad, None, wrapped=True)
    lengths = torch.as_tensor(k_cache.shape[1] if cache_seqlens is None else cache_seqlens).expand(len(q)).tolist()
    outputs = []
    for row, length in enumerate(lengths):
        slot = row if cache_batch_idx is None else int(cache_batch_idx[row])
        stop = length if k is None else length + k.shape[1]
        if k is not None and v is not None:
            k_cache[slot, length:stop], v_cache[slot, length:stop] = k[row], v[row]
        seen = slot, slice(0 if cache_leftpad is None else int(cache_leftpad[row]), stop)
        outputs.append(
            exact_attention(q[row], k_cache[seen], v_cache[seen], softmax_scale, causal, window_size, softcap)
        )
    return torch.stack(outputs)
