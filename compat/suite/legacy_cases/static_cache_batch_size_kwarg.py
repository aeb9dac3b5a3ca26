"""Build a StaticCache with the batch_size= keyword that 4.45 asked for."""

import torch
from transformers import LlamaConfig


def main():
    from transformers.cache_utils import StaticCache

    config = LlamaConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
    cache = StaticCache(config=config, batch_size=2, max_cache_len=8, device="cpu", dtype=torch.float32)
    k = torch.arange(1.0, 97.0).view(2, 2, 3, 8)
    keys, values = cache.update(k, -k, 0, {"cache_position": torch.arange(3)})
    assert keys.shape == (2, 2, 8, 8), f"buffer shape is {tuple(keys.shape)}"
    assert torch.equal(keys[:, :, :3], k) and torch.equal(values, -keys)
