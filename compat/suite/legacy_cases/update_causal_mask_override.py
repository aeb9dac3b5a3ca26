"""Make a decoder bidirectional by overriding _update_causal_mask."""

import torch
from transformers import LlamaConfig, LlamaModel


class Bidirectional(LlamaModel):
    def _update_causal_mask(self, attention_mask, hidden, *args, **kwargs):
        return hidden.new_zeros(hidden.shape[0], 1, hidden.shape[1], hidden.shape[1])


@torch.no_grad()
def main():
    torch.manual_seed(0)
    model = Bidirectional(
        LlamaConfig(
            vocab_size=64,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=4,
            initializer_range=0.3,
        )
    ).eval()
    first = model(torch.tensor([[3, 4, 5], [3, 4, 9]])).last_hidden_state[:, 0]
    assert (first[0] - first[1]).abs().max() > 1e-2, "override ignored: the first token cannot see the last"
