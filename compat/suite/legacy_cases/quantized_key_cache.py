"""Read the quantized store through cache._quantized_key_cache (toy backend, no quanto needed)."""

from types import SimpleNamespace

import torch


def main():
    from transformers.cache_utils import QuantizedCache

    class Int8Cache(QuantizedCache):
        def _quantize(self, tensor, axis):
            return tensor.to(torch.int8)

        def _dequantize(self, stored):
            return stored.float()

    cache = Int8Cache(
        SimpleNamespace(
            nbits=8,
            residual_length=4,
            q_group_size=4,
            axis_key=0,
            axis_value=0,
            compute_dtype=torch.float32,
            device="cpu",
        )
    )
    k = torch.arange(48.0).view(1, 2, 6, 4)
    cache.update(k, -k, 0)
    assert cache._quantized_key_cache[0].dtype == torch.int8
    assert torch.equal(cache._dequantize(cache._quantized_key_cache[0]), k)
    assert torch.equal(cache._dequantize(cache._quantized_value_cache[0]), -k)
