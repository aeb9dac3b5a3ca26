"""A custom cache layer that implements the abstract methods of 4.56."""

import torch


def main():
    from transformers.cache_utils import Cache, CacheLayerMixin

    class LatestOnly(CacheLayerMixin):
        def lazy_initialization(self, *states):
            pass

        def update(self, k, v, cache_kwargs=None):
            self.keys, self.values = k, v
            return k, v

        def get_seq_length(self):
            return 0 if self.keys is None else self.keys.shape[2]

        def get_mask_sizes(self, cache_position):
            return cache_position.shape[0], 0

        def get_max_cache_shape(self):
            return -1

    k, cache = torch.arange(48.0).view(1, 2, 6, 4), Cache(layer_class_to_replicate=LatestOnly)
    cache.update(k, -k, 0)
    keys, _ = cache.update(k[:, :, :2], -k[:, :, :2], 0)
    assert cache.get_seq_length() == 2 and torch.equal(keys, k[:, :, :2])
