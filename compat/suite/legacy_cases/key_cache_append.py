"""Fill an empty cache with key_cache.append, as prefix injectors do."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, new = torch.arange(48.0).view(1, 2, 6, 4), torch.ones(1, 2, 1, 4)
    cache = DynamicCache()
    for layer in range(2):
        cache.key_cache.append(k + layer)
        cache.value_cache.append(-k - layer)
    keys, values = cache.update(new, -new, 1)
    assert len(cache) == 2 and cache.get_seq_length(0) == 6
    assert torch.equal(keys, torch.cat([k + 1, new], 2)) and torch.equal(values, -keys)
