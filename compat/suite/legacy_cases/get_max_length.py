"""Trim the mask only if get_max_length() reports a bound (None means unbounded)."""

import torch
from transformers.cache_utils import DynamicCache


def main():
    k, mask, cache = torch.ones(1, 2, 4, 4), torch.tensor([[0, 1, 1, 1, 1]]), DynamicCache()
    cache.update(k, k, 0)
    limit = cache.get_max_length()
    if limit is not None and cache.get_seq_length() + 1 > limit:
        mask = mask[:, -limit:]
    assert mask.tolist() == [[0, 1, 1, 1, 1]], f"limit={limit} trimmed the mask to {mask.tolist()}"
