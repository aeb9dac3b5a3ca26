"""Preallocate a HybridCache for a Gemma 2 style model."""

import torch


def main():
    from transformers import Gemma2Config
    from transformers.cache_utils import HybridCache

    config = Gemma2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2, head_dim=8, sliding_window=4
    )
    cache = HybridCache(config, max_batch_size=1, max_cache_len=8, device="cpu", dtype=torch.float32)
    k = torch.arange(1.0, 49.0).view(1, 2, 3, 8)
    keys, values = cache.update(k, -k, 1, {"cache_position": torch.arange(3)})
    assert keys.shape[2] == 8 and torch.equal(keys[:, :, :3], k) and torch.equal(values, -keys)
