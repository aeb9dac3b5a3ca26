"""Gives the tests a real FlashAttention-2 kernel on a GPU: flash-attn's, or else PyTorch's own."""

from contextlib import AbstractContextManager, nullcontext

import pytest
import torch

from ..testing import stand_in, torch_kernel
from ..testing.flash import standing_in
from .canary import TORCHS_KERNEL, cuda_kernel


def gpu_kernel() -> AbstractContextManager[None]:
    kernel = cuda_kernel(torch)
    if kernel == "none":
        pytest.skip("lacking: flash-attn is not installed, and torch has no FlashAttention-2 kernel for this GPU")
    if kernel != TORCHS_KERNEL:
        return nullcontext()
    if problem := torch_kernel.disagreement("cuda"):
        pytest.skip(f"lacking: flash-attn is not installed, and in {kernel} {problem}")
    return standing_in(stand_in.modules(torch_kernel))
