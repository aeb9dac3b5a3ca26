"""Builds each release's own caches with no help from the shims, to measure what stock transformers does."""

import inspect
from typing import Any

import torch
from transformers import cache_utils


def _arguments(kind: Any) -> Any:
    return inspect.signature(kind.__init__).parameters


def quantized_options(backend: str, bits: int, device: Any) -> dict[str, Any]:
    """Return a `cache_config` for `generate`, with small groups and a short residual."""
    if backend == "fp8":
        return {"backend": backend}
    options = {"backend": backend, "nbits": bits, "q_group_size": 16, "residual_length": 4}
    if "config" in _arguments(cache_utils.QuantizedCache):
        return options
    # Up to 4.55 hqq is spelt in capitals, and assumes float16 on the CPU.
    return {**options, "backend": backend.replace("hqq", "HQQ"), "compute_dtype": torch.float32, "device": device}


def stock_quantized(config: Any, backend: str, bits: int, device: Any) -> Any:
    options, arguments = quantized_options(backend, bits, device), _arguments(cache_utils.QuantizedCache)
    if "cache_config" in arguments:
        kind = cache_utils.HQQQuantizedCache if backend == "hqq" else cache_utils.QuantoQuantizedCache
        return kind(cache_utils.QuantizedCacheConfig(**options))
    extra = {"config": config} if "config" in arguments else {}
    return cache_utils.QuantizedCache(**{**options, "backend": backend}, **extra)


def stock_static(config: Any, batch: int, tokens: int, device: Any, name: str = "StaticCache") -> Any:
    # From 5.0 StaticCache stands in for the sliding and hybrid classes.
    kind = getattr(cache_utils, name, cache_utils.StaticCache)
    if "offloading" in _arguments(cache_utils.StaticCache):
        return kind(config=config, max_cache_len=tokens)
    sizes = {"batch_size" if "batch_size" in _arguments(kind) else "max_batch_size": batch, "max_cache_len": tokens}
    return kind(config=config, device=device, dtype=torch.float32, **sizes)


def stock_offloaded() -> Any:
    if "offloading" in _arguments(cache_utils.DynamicCache):
        return cache_utils.DynamicCache(offloading=True)
    return cache_utils.OffloadedCache()


def sliding_implementation() -> str:
    """Name the `cache_implementation` that gives a sliding model fixed buffers of the window's size."""
    return "static" if "offloading" in _arguments(cache_utils.StaticCache) else "sliding_window"
