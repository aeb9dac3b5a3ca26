"""Use cache.seen_tokens to cut the already-processed part off the prompt."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, ids, cache = torch.ones(1, 2, 6, 4), torch.arange(8)[None], DynamicCache()
    for layer in range(2):
        cache.update(k, k, layer)
    assert ids[:, cache.seen_tokens :].tolist() == [[6, 7]]
