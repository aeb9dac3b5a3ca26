"""Tell prefill from decoding in an attention hook using the cache_position keyword."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, positions = tiny(), []

    def record(module, args, kwargs):
        positions.append(kwargs["cache_position"].tolist())

    model.model.layers[0].self_attn.register_forward_pre_hook(record, with_kwargs=True)
    model.generate(torch.arange(3, 7)[None], max_new_tokens=3, min_new_tokens=3, do_sample=False, pad_token_id=0)
    assert positions == [[0, 1, 2, 3], [4], [5]]
