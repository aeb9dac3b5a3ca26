"""A from-scratch Cache subclass that calls super().__init__() with no arguments."""

import torch
from transformers.cache_utils import Cache


class DictCache(Cache):
    def __init__(self):
        super().__init__()
        self.store = {}

    def update(self, k, v, layer_idx, cache_kwargs=None):
        old_k, old_v = self.store.get(layer_idx, (k[:, :, :0], v[:, :, :0]))
        self.store[layer_idx] = torch.cat([old_k, k], 2), torch.cat([old_v, v], 2)
        return self.store[layer_idx]

    def get_seq_length(self, layer_idx=0):
        return self.store[layer_idx][0].shape[2] if layer_idx in self.store else 0


def main():
    k, cache = torch.arange(48.0).view(1, 2, 6, 4), DictCache()
    cache.update(k[:, :, :4], -k[:, :, :4], 0)
    keys, values = cache.update(k[:, :, 4:], -k[:, :, 4:], 0)
    assert cache.get_seq_length() == 6 and torch.equal(keys, k) and torch.equal(values, -k)
