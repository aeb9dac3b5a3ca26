"""Index the returned past_key_values as past[layer][0 or 1]."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, ids = tiny(), torch.arange(3, 9)[None]
    past = model(ids, use_cache=True).past_key_values
    first = model.model.layers[0]
    expected = first.self_attn.v_proj(first.input_layernorm(model.model.embed_tokens(ids)))
    assert past[0][0].shape == (1, 2, 6, 8)
    torch.testing.assert_close(past[0][1], expected.view(1, 6, 2, 8).transpose(1, 2))
