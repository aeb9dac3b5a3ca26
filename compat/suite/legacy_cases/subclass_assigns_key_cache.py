"""A DynamicCache subclass that owns its key_cache lists and overrides update."""

import torch
from transformers.cache_utils import DynamicCache


class LastFour(DynamicCache):
    def __init__(self):
        super().__init__()
        self.key_cache, self.value_cache = [], []

    def update(self, k, v, layer_idx, cache_kwargs=None):
        if layer_idx == len(self.key_cache):
            self.key_cache.append(k[:, :, :0])
            self.value_cache.append(v[:, :, :0])
        k, v = torch.cat([self.key_cache[layer_idx], k], 2), torch.cat([self.value_cache[layer_idx], v], 2)
        self.key_cache[layer_idx], self.value_cache[layer_idx] = k[:, :, -4:], v[:, :, -4:]
        return k, v


def main():
    k, cache = torch.arange(48.0).view(1, 2, 6, 4), LastFour()
    cache.update(k, -k, 0)
    assert torch.equal(cache.key_cache[0], k[:, :, 2:])
    assert cache.get_seq_length() == 4, f"inherited get_seq_length says {cache.get_seq_length()}, expected 4"
