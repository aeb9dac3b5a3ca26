"""Pass a tuple of (key, value) pairs as past_key_values."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, ids = tiny(), torch.arange(3, 9)[None]
    past = model(ids[:, :-1], use_cache=True).past_key_values
    pairs = tuple((entry[0], entry[1]) for entry in past)
    step = model(ids[:, -1:], past_key_values=pairs, use_cache=True).logits[:, -1]
    torch.testing.assert_close(step, model(ids).logits[:, -1], atol=1e-4, rtol=1e-4)
