"""What each quantization backend's packed form is, and what it can pack.

A `quantizer` is whichever object has `_quantize`: the cache, its processor or a layer.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .base import Side


def is_fp8(quantizer: Any) -> bool:
    return hasattr(quantizer, "fp8_max")


def _axis(quantizer: Any, side: Side) -> int:
    return int(quantizer.axis_key if side == "keys" else quantizer.axis_value)


def packable_tokens(quantizer: Any, side: Side, tensor: Tensor) -> int:
    """Count the leading tokens that fill whole groups; a backend fails on any other number."""
    batch, heads, tokens, width = map(int, tensor.shape)
    if is_fp8(quantizer):
        return tokens
    axis, group = _axis(quantizer, side), int(quantizer.q_group_size)
    if hasattr(quantizer, "quantizer"):  # hqq groups the whole tensor, and on axis 1 packs groups together.
        per_token, group = batch * heads * width, group * (8 // quantizer.nbits if axis else 1)
    elif hasattr(quantizer, "qtype"):  # quanto groups each row, or each channel.
        per_token = batch * heads if axis else heads * width
    else:
        return tokens
    return tokens - tokens % (group // math.gcd(group, per_token))


def pack(quantizer: Any, side: Side, tensor: Tensor) -> Any:
    if is_fp8(quantizer):
        return quantizer._quantize(tensor)
    return quantizer._quantize(tensor.contiguous(), axis=_axis(quantizer, side))


def packed_tokens(quantizer: Any, packed: Any) -> int:
    if packed is None:
        return 0
    if is_fp8(quantizer):
        return int(packed[0].shape[-2])
    if hasattr(quantizer, "quantizer"):
        return int(packed[1]["shape"][-2])
    return int((packed if hasattr(quantizer, "qtype") else quantizer._dequantize(packed)).shape[-2])


def extend_fp8(quantizer: Any, packed: tuple[Tensor, Tensor], new: Tensor) -> tuple[Tensor, Tensor]:
    # transformers keeps the scale of the prompt, which distorts any larger value that comes later.
    # Growing it by a power of two changes only the exponents of what is stored.
    stored, scale = packed
    needed = new.abs().amax().float() / quantizer.fp8_max
    grown = torch.exp2((needed.log2() - scale.log2()).ceil().clamp(min=0) + scale.log2())
    scale_now = torch.where(needed > scale, grown, scale)
    joined = torch.cat([stored.float() * (scale / scale_now), new.float() / scale_now], -2)
    return joined.clamp(-quantizer.fp8_max, quantizer.fp8_max).to(stored.dtype), scale_now
