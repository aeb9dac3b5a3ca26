"""Build a cache by handing (key, value) pairs to the DynamicCache constructor."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, new = torch.arange(48.0).view(1, 2, 6, 4), torch.ones(1, 2, 1, 4)
    cache = DynamicCache([(k, -k), (k + 1, -k - 1)])
    assert (len(cache), cache.get_seq_length()) == (2, 6), f"{len(cache)} layers, {cache.get_seq_length()} tokens"
    keys, values = cache.update(new, -new, 1)
    assert torch.equal(keys, torch.cat([k + 1, new], 2)) and torch.equal(values, -keys)
