"""Describe a quantized cache with QuantizedCacheConfig."""


def main():
    from transformers.cache_utils import QuantizedCacheConfig

    config = QuantizedCacheConfig(backend="HQQ", nbits=2, residual_length=16)
    config.validate()
    settings = config.to_dict()
    assert (settings["backend"], settings["nbits"], settings["residual_length"]) == ("HQQ", 2, 16)
