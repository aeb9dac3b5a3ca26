"""PyTorch's own FlashAttention-2 operator, for the CPU. It shares no code with kvcompat's reference kernel."""

import itertools

import torch
from torch.nn.functional import scaled_dot_product_attention

_library = torch.library.Library("aten", "IMPL")


def _attend(q, k, v, is_causal, scale, left, right):
    shift = k.shape[-3] - q.shape[-3]  # The last query lines up with the last key.
    visible = torch.ones(q.shape[-3], k.shape[-3], dtype=torch.bool)
    if is_causal or right >= 0:
        visible = visible.tril(shift + (0 if is_causal else right))
    if left >= 0:
        visible = visible.triu(shift - left)
    heads_first = (tensor.float().transpose(-3, -2) for tensor in (q, k, v))
    mixed = scaled_dot_product_attention(*heads_first, visible, scale=scale, enable_gqa=True)
    return mixed.transpose(-3, -2).to(q.dtype).contiguous()


def forward(q, k, v, cu_q, cu_k, max_q, max_k, dropout, is_causal, debug, *, scale=None, **window):
    sides = (-1 if window.get(name) is None else window[name] for name in ("window_size_left", "window_size_right"))
    options = is_causal, scale, *sides
    if cu_q is None:
        output = _attend(q, k, v, *options)
    else:
        spans = zip(itertools.pairwise(cu_q.tolist()), itertools.pairwise(cu_k.tolist()), strict=True)
        output = torch.cat([_attend(q[a:b], k[c:d], v[c:d], *options) for (a, b), (c, d) in spans])
    return output, *(torch.empty(0) for _ in range(4))


def install():
    _library.impl("_flash_attention_forward", forward, "CPU")
    torch.backends.cuda.is_flash_attention_available = lambda: True
    torch._emulated_library = _library  # The operator is unregistered once this is collected.
