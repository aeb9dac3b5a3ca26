"""Load and extend a DynamicCache pickled with the attribute layout of 4.51."""

import copyreg
import pickle

import torch
from transformers.cache_utils import DynamicCache

K = torch.arange(48.0).view(1, 2, 6, 4)


class SavedByOldVersion:
    def __reduce__(self):
        state = {"_seen_tokens": 6, "key_cache": [K], "value_cache": [-K]}
        return copyreg._reconstructor, (DynamicCache, object, None), state


def main():
    cache, new = pickle.loads(pickle.dumps(SavedByOldVersion())), torch.ones(1, 2, 1, 4)
    assert type(cache) is DynamicCache and cache.get_seq_length() == 6
    keys, values = cache.update(new, -new, 0)
    assert torch.equal(keys, torch.cat([K, new], 2)) and torch.equal(values, -keys)
