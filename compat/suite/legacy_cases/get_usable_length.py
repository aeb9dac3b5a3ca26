"""Work out each layer's KV length before the update with get_usable_length."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    cache, lengths = DynamicCache(), []
    for new_tokens in (5, 1):
        k = torch.ones(1, 2, new_tokens, 4)
        for layer in range(2):
            lengths.append(new_tokens + cache.get_usable_length(new_tokens, layer))
            cache.update(k, k, layer)
    assert lengths == [5, 5, 6, 6]
