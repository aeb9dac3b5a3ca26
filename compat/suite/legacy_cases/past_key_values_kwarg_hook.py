"""An attention hook that finds the cache under the plural name past_key_values."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, lengths = tiny(), []

    def record(module, args, kwargs, output):
        lengths.append(kwargs["past_key_values"].get_seq_length(module.layer_idx))

    for layer in model.model.layers:
        layer.self_attn.register_forward_hook(record, with_kwargs=True)
    model.generate(torch.arange(3, 9)[None], max_new_tokens=2, min_new_tokens=2, do_sample=False, pad_token_id=0)
    assert lengths == [6, 6, 7, 7]
