"""The methods for masks that every model had until 5.x."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ModuleUtilsMixin

from .._inspection.restoring import restore_if_needed


def get_head_mask(model: Any, head_mask: Any, num_hidden_layers: int, is_attention_chunked: bool = False) -> Any:
    if head_mask is None:
        return [None] * num_hidden_layers
    by_layer = head_mask.expand(num_hidden_layers, -1).to(model.dtype)[:, None, :, None, None]
    return by_layer[..., None] if is_attention_chunked else by_layer


def _additive(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return (1.0 - allowed.to(dtype)) * torch.finfo(dtype).min


def invert_attention_mask(model: Any, encoder_attention_mask: Tensor) -> Tensor:
    mask = encoder_attention_mask
    return _additive(mask[:, None] if mask.ndim == 3 else mask[:, None, None], model.dtype)


def create_extended_attention_mask_for_decoder(input_shape: Any, attention_mask: Tensor, device: Any = None) -> Tensor:
    new, total = input_shape[1], attention_mask.shape[1]
    return attention_mask.new_ones(new, total).tril(total - new) * attention_mask[:, None, None]


def get_extended_attention_mask(
    model: Any, attention_mask: Tensor, input_shape: Any, device: Any = None, dtype: Any = None
) -> Tensor:
    if attention_mask.ndim == 2 and getattr(model.config, "is_decoder", False):
        allowed = create_extended_attention_mask_for_decoder(input_shape, attention_mask)
    else:
        allowed = attention_mask[:, None] if attention_mask.ndim == 3 else attention_mask[:, None, None]
    return _additive(allowed, dtype or model.dtype)


def install() -> None:
    restore_if_needed(
        ModuleUtilsMixin,
        "head-mask",
        get_head_mask=get_head_mask,
        invert_attention_mask=invert_attention_mask,
        get_extended_attention_mask=get_extended_attention_mask,
        create_extended_attention_mask_for_decoder=staticmethod(create_extended_attention_mask_for_decoder),
    )
