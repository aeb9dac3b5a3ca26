"""Evict tokens by assigning to cache.key_cache[i]."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, new, keep = torch.arange(48.0).view(1, 2, 6, 4), torch.ones(1, 2, 1, 4), [0, 4, 5]
    cache = DynamicCache()
    cache.update(k, -k, 0)
    cache.key_cache[0] = k[:, :, keep]
    cache.value_cache[0] = -k[:, :, keep]
    keys, values = cache.update(new, -new, 0)
    assert cache.get_seq_length() == 4
    assert torch.equal(keys, torch.cat([k[:, :, keep], new], 2)) and torch.equal(values, -keys)
