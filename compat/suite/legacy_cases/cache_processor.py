"""Read the quantized store through cache.cache_processor._quantized_keys (toy backend)."""

import torch


def main():
    from transformers.cache_utils import DynamicCache, QuantizedCacheProcessor

    class Int8Processor(QuantizedCacheProcessor):
        def _quantize(self, tensor, axis):
            return tensor.to(torch.int8)

        def _dequantize(self, stored):
            return stored.float()

    cache = DynamicCache(cache_processor=Int8Processor)
    k = torch.arange(48.0).view(1, 2, 6, 4)
    cache.update(k, -k, 0)
    processor = cache.cache_processor
    assert processor._quantized_keys[0].dtype == torch.int8
    assert torch.equal(processor._dequantize(processor._quantized_keys[0]), k)
    assert torch.equal(processor._dequantize(processor._quantized_values[0]), -k)
