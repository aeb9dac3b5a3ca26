"""Convert tuples to a cache and back with from_legacy_cache / to_legacy_cache."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, new = torch.arange(48.0).view(1, 2, 6, 4), torch.ones(1, 2, 1, 4)
    cache = DynamicCache.from_legacy_cache(((k, -k), (k + 1, -k - 1)))
    for layer in range(2):
        cache.update(new, -new, layer)
    pairs = cache.to_legacy_cache()
    assert isinstance(pairs, tuple) and [len(pair) for pair in pairs] == [2, 2]
    assert torch.equal(pairs[1][0], torch.cat([k + 1, new], 2)) and torch.equal(pairs[1][1], -pairs[1][0])
