"""The size and weights of the tiny models, which no release has any say in."""

import functools
import zlib

import torch
from torch import Tensor

VOCABULARY = 61
HIDDEN = 32
INTERMEDIATE = 24
LAYERS = 3
HEADS = 4
KV_HEADS = 2
HEAD_DIM = HIDDEN // HEADS
EXPERTS = 2  # Both are always active. Under float16 a choice between them could go either way.
ROPE_THETA = 1000.0
NORM_EPSILON = 1e-6
PAD = 0


def seeded(name: str, *shape: int) -> Tensor:
    """Draw normal values that depend on the name and the shape alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


@functools.cache
def weight(family: str, name: str, *shape: int) -> Tensor:
    """Make the parameter that 4.37 calls `name`. Callers share the tensor."""
    values = seeded(f"{family}/{name}", *shape)
    if "norm" in name:
        return 1 + values / 10
    if name.endswith("bias"):
        return values / 2
    # At the usual scale of 0.02 attention is nearly uniform, and a wrong cache barely shows.
    return values if "embed_tokens" in name else values / shape[-1] ** 0.5


def token_ids(batch: int, length: int, *, name: str = "prompt", device: str = "cpu") -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.randint(PAD + 1, VOCABULARY, (batch, length), generator=generator).to(device)
