"""Build a StaticCache as (config, batch size, length, device)."""

import torch
from transformers import LlamaConfig


def main():
    from transformers.cache_utils import StaticCache

    config = LlamaConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
    cache = StaticCache(config, 1, 8, "cpu")
    k = torch.arange(1.0, 49.0).view(1, 2, 3, 8)
    keys, values = cache.update(k, -k, 0, {"cache_position": torch.arange(3)})
    assert keys.shape == (1, 2, 8, 8), f"buffer shape is {tuple(keys.shape)}"
    assert torch.equal(keys[:, :, :3], k) and torch.equal(values, -keys)
