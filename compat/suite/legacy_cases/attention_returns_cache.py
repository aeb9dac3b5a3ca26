"""Unpack (output, weights, cache) from the attention layer."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, seen = tiny(), []

    def record(module, args, result):
        output, weights, cache = result
        seen.append((tuple(output.shape), cache.get_seq_length(module.layer_idx)))

    model.model.layers[1].self_attn.register_forward_hook(record)
    model(torch.arange(3, 9)[None], use_cache=True)
    assert seen == [((1, 6, 32), 6)]
