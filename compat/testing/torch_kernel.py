"""The FlashAttention-2 kernel inside PyTorch's CUDA builds, behind flash-attn's signatures."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..shims.fa2 import contract
from . import kernel
from .weights import seeded

_TOLERANCE = 1e-2
_LACKING = ("dropout_p", "softcap", "alibi_slopes", "return_attn_probs", "block_table")


def _instead_of(reference: Callable[..., Tensor]) -> Callable[..., Tensor]:
    signature = inspect.signature(reference)

    def function(*args: Any, **kwargs: Any) -> Tensor:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        return _launch(call.arguments)

    # Not `functools.wraps`, with which the guard would take it for the reference kernel.
    function.__name__, function.__signature__ = reference.__name__, signature  # type: ignore[attr-defined]
    return function


def _launch(given: dict[str, Any]) -> Tensor:
    for name in _LACKING:
        if isinstance(given.get(name), Tensor) or given.get(name):
            raise NotImplementedError(f"PyTorch's FlashAttention-2 kernel has no `{name}`")
    q, k, v = (given[name] if given[name].stride(-1) == 1 else given[name].contiguous() for name in "qkv")
    if "cu_seqlens_q" in given:
        lengths = given["cu_seqlens_q"], given["cu_seqlens_k"], int(given["max_seqlen_q"]), int(given["max_seqlen_k"])
        contract.check_varlen(q, k, v, *lengths, None)
    else:
        lengths = None, None, q.shape[1], k.shape[1]
        contract.check_dense(q, k, v)
    left, right = given["window_size"]
    options = {"scale": given["softmax_scale"], "window_size_left": left, "window_size_right": right}
    return torch.ops.aten._flash_attention_forward(q, k, v, *lengths, 0.0, given["causal"], False, **options)[0]


flash_attn_func = _instead_of(kernel.flash_attn_func)
flash_attn_varlen_func = _instead_of(kernel.flash_attn_varlen_func)


def flash_attn_with_kvcache(*args: Any, **kwargs: Any) -> Tensor:
    """transformers imports this, and calls it only for continuous batching."""
    raise NotImplementedError("PyTorch's FlashAttention-2 kernel cannot append to a cache")


@functools.cache
def disagreement(device: str) -> str:
    """Say where this kernel differs from the reference kernel, as it would if its causal mask lined up the starts."""
    sizes = [(1, 4), (1, 6), (3, 7), (5, 5)]
    rows = [
        [seeded(f"{name}{n}", *shape, 8).half().to(device) for name, shape in zip("qkv", shapes, strict=True)]
        for n, m in sizes
        for shapes in [((n, 4), (m, 2), (m, 2))]
    ]
    calls = [(flash_attn_func, [tensor[None] for tensor in row]) for row in rows]
    # Rows that all decode take a path of their own in the kernel.
    calls += [(flash_attn_varlen_func, _joined(batch)) for batch in (rows, rows[:2])]
    for (function, inputs), causal, window in itertools.product(calls, (True, False), ((-1, -1), (2, 2))):
        options = {"causal": causal, "window_size": window, "softmax_scale": 0.5}
        try:
            found = function(*inputs, **options)
        except RuntimeError as error:
            return f"{function.__name__} raises: {error}"
        right = getattr(kernel, function.__name__)(*inputs, **options)
        if found.shape != right.shape or not torch.allclose(found, right, _TOLERANCE, _TOLERANCE):
            return f"{function.__name__} differs from the reference kernel with {options}"
    return ""


def _joined(rows: list[list[Tensor]]) -> list[Any]:
    lengths = [[len(row[index]) for row in rows] for index in (0, 1)]
    ends = [rows[0][0].new_tensor([0, *itertools.accumulate(side)], dtype=torch.int32) for side in lengths]
    return [*map(torch.cat, zip(*rows, strict=True)), *ends, *map(max, lengths)]
