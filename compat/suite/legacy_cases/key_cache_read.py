"""Read per-layer tensors through cache.key_cache / cache.value_cache."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k = torch.arange(48.0).view(1, 2, 6, 4)
    cache = DynamicCache()
    for layer in range(2):
        cache.update(k + layer, -k - layer, layer)
    assert len(cache.key_cache) == 2
    assert torch.equal(cache.key_cache[1], k + 1)
    assert torch.equal(cache.value_cache[0], -k)
