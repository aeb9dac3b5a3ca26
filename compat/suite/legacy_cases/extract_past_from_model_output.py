"""A custom decode step that calls the private cache extractor of generate."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    model, ids = tiny(), torch.arange(3, 9)[None]
    past = model._extract_past_from_model_output(model(ids[:, :-1], use_cache=True), standardize_cache_format=False)
    step = model(ids[:, -1:], past_key_values=past, use_cache=True).logits[:, -1]
    torch.testing.assert_close(step, model(ids).logits[:, -1], atol=1e-4, rtol=1e-4)
