"""Import SlidingWindowCache only to branch on the cache type, as copied model files do."""

import torch


def main():
    from transformers.cache_utils import DynamicCache, SlidingWindowCache

    k, cache, window = torch.ones(1, 2, 6, 4), DynamicCache(), 4
    cache.update(k, k, 0)
    mask_width = window if isinstance(cache, SlidingWindowCache) else cache.get_seq_length() + 1
    assert mask_width == 7
