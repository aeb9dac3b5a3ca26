"""Attention masks for a layer whose slots no longer line up with the sequence."""

from typing import Any

import torch
from torch import Tensor

from .backends import FLASH, masks_like
from .backends import IMPLEMENTATIONS as IMPLEMENTATIONS


def differs_by_head(padding: Tensor | None) -> bool:
    return padding is not None and padding.shape[1] > 1 and bool((padding != padding[:, :1]).any())


def layer_mask(implementation: str, padding: Tensor | None, past: int, hidden: Tensor) -> Tensor | None:
    """Return what this kind of attention takes. `padding` is [batch, 1, past + new], and `hidden` its input."""
    batch, new = hidden.shape[:2]
    kind, is_known = masks_like(implementation), implementation in IMPLEMENTATIONS
    if kind == FLASH:
        # From this transformers works out cu_seqlens. The kernel's own causal mask lines up the ends.
        return ~padding[:, 0] if padding is not None and padding.any() else None
    # Another back end may rely on what transformers gives: never None for eager's kind, and booleans for sdpa's.
    if padding is None and new == 1 and (is_known or kind == "sdpa"):
        return None
    bias = _bias(padding, past, new, hidden).expand(batch, 1, new, past + new)
    return bias == 0 if kind == "sdpa" and not is_known else bias


def _bias(padding: Tensor | None, past: int, new: int, like: Tensor) -> Tensor:
    ahead = torch.arange(past + new, device=like.device) - torch.arange(past, past + new, device=like.device)[:, None]
    # A padding token sees itself, since some kernels give NaN for a row that is all masked.
    hidden = ahead > 0 if padding is None else (ahead > 0) | (padding[:, :, None] & (ahead != 0))
    return like.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min)


def attend_by_head(attention: Any, output: Any, queries: Tensor, keys: Tensor, values: Tensor, padding: Tensor) -> Any:
    """Redo a layer whose heads kept different padding. FlashAttention-2 and old releases take one mask for all."""
    groups, new = queries.shape[1] // keys.shape[1], queries.shape[2]
    keys, values = (tensor.to(queries.dtype).repeat_interleave(groups, 1) for tensor in (keys, values))
    bias = _bias(padding.repeat_interleave(groups, 1), keys.shape[2] - new, new, queries)
    dropout = attention.attention_dropout if attention.training else 0.0
    mixed = torch.nn.functional.scaled_dot_product_attention(queries.contiguous(), keys, values, bias, dropout)
    weights = output[1]
    if weights is not None:
        weights = (queries @ keys.mT * queries.shape[3] ** -0.5 + bias).float().softmax(-1).to(weights.dtype)
    return attention.o_proj(mixed.transpose(1, 2).flatten(2)), weights, *output[2:]
