"""Empty a reused cache with crop(0) when no prefix is shared."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, new, cache = torch.arange(48.0).view(1, 2, 6, 4), torch.ones(1, 2, 1, 4), DynamicCache()
    cache.update(k, -k, 0)
    cache.crop(0)
    keys, values = cache.update(new, -new, 0)
    assert keys.shape[2] == 1, f"{keys.shape[2] - 1} stale tokens survived crop(0)"
    assert torch.equal(keys, new) and torch.equal(values, -new)
