"""The run-time layer. It imports only torch, transformers and the standard library."""

from ._dynamic_cache import dynamic_cache
from ._errors import UnsupportedCacheError
from ._find import find_cache
from ._hooks import compress, on_attention
from ._list_cache import ListCache
from ._quantized_cache import quantized_cache
from ._static_cache import static_cache
from ._step import AttentionStep
from ._view import CacheView, view

__all__ = [
    "AttentionStep",
    "CacheView",
    "ListCache",
    "UnsupportedCacheError",
    "compress",
    "dynamic_cache",
    "find_cache",
    "on_attention",
    "quantized_cache",
    "static_cache",
    "view",
]
