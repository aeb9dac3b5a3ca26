"""Attention masks for a layer whose slots no longer line up with the sequence."""

from typing import Any

import torch
from torch import Tensor

from .backends import FLASH, IMPLEMENTATIONS, masks_like
from .padding import Padding
from .scoring import is_allowed


def differs_by_head(padding: Tensor | None) -> bool:
    return padding is not None and padding.shape[1] > 1 and bool((padding != padding[:, :1]).any())


def layer_mask(implementation: str, padding: Tensor | None, past: int, hidden: Tensor) -> Tensor | None:
    """Return what this back end takes. `padding` is [batch, 1 or heads, past + new], and `hidden` its input."""
    batch, new = hidden.shape[:2]
    kind, is_known = masks_like(implementation), implementation in IMPLEMENTATIONS
    if kind == FLASH:
        # From this transformers works out cu_seqlens. The kernel's own causal mask lines up the ends.
        return ~padding[:, 0] if padding is not None and padding.any() else None
    # Another back end may rely on what transformers gives: never None for eager's kind, and booleans for sdpa's.
    if padding is None and new == 1 and (is_known or kind == "sdpa"):
        return None
    bias = _bias(padding, past, new, hidden).expand(batch, -1, new, past + new)
    return bias == 0 if kind == "sdpa" and not is_known else bias


def _bias(padding: Tensor | None, past: int, new: int, like: Tensor) -> Tensor:
    lowest = torch.finfo(like.dtype).min
    bias = like.new_full((1, 1, new, past + new), lowest).triu_(past + 1)
    if padding is None:
        return bias
    bias = bias.masked_fill(padding[:, :, None], lowest)
    # A padding token sees itself, since some kernels give NaN for a row that is all masked.
    bias.diagonal(past, 2, 3).zero_()
    return bias


def hides_only_padding(mask: Any, padding: Padding, past: int, new: int) -> bool:
    """Tell whether the model's mask shows the last query every earlier token, as it does in a full-attention layer."""
    if mask is None:
        return True
    if not isinstance(mask, Tensor) or mask.ndim not in (2, 4) or mask.shape[-1] < past + new:
        return False
    allowed = mask[:, None, :past] != 0 if mask.ndim == 2 else is_allowed(mask[:, :, -1, :past])
    if padding.masked is not None:
        allowed = allowed | padding.masked[:, None, :past].to(mask.device)
    return bool(allowed.all())


def for_slots(mask: Tensor, hidden: Tensor | None, seen: int, stored: int, new: int) -> Tensor:
    """Fit the model's four-dimensional mask for the whole sequence to a layer's slots.

    How the new tokens see each other stays as the model has it: those of an image may look ahead.
    """
    if hidden is None:
        cut = mask[..., seen - stored : seen + new]
        # CUDA kernels need aligned rows. Booleans are copied on their way there.
        return cut if cut.is_cpu or cut.dtype == torch.bool else cut.contiguous()
    past = ~hidden[:, :, None, :stored]
    if mask.dtype != torch.bool:
        past = mask.new_zeros(past.shape).masked_fill_(~past, torch.finfo(mask.dtype).min)
    shape = len(past), max(past.shape[1], mask.shape[1]), new, -1
    return torch.cat([past.expand(shape), mask[..., seen : seen + new].expand(shape)], 3)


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
