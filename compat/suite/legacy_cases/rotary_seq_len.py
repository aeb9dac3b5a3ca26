"""A patched attention forward asks the rotary module for a table with seq_len=."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    rotary = next(m for m in tiny().modules() if type(m).__name__.endswith("RotaryEmbedding"))
    cos, sin = rotary(torch.zeros(1, 2, 6, 8), seq_len=6)
    assert cos.shape == (6, 8)
    torch.testing.assert_close(cos[:, 0], torch.arange(6.0).cos())
    torch.testing.assert_close(sin[:, 0], torch.arange(6.0).sin())
