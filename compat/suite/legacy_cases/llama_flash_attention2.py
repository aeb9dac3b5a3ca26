"""Patch only the flash-attention class and expect non-flash models to be left alone."""

from unittest import mock

import torch

from ._model import tiny


@torch.no_grad()
def main():
    from transformers.models.llama.modeling_llama import LlamaFlashAttention2

    model, ids = tiny(), torch.arange(3, 9)[None]
    before = model(ids).logits
    with mock.patch.object(LlamaFlashAttention2, "forward", side_effect=RuntimeError("flash patch was called")):
        after = model(ids).logits
    assert issubclass(LlamaFlashAttention2, torch.nn.Module) and torch.equal(before, after)
