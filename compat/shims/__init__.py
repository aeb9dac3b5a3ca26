"""The run-time layer. It imports only torch, transformers and the standard library."""

from ._construct import dynamic_cache
from ._errors import UnsupportedCacheError
from ._view import CacheView, view

__all__ = ["CacheView", "UnsupportedCacheError", "dynamic_cache", "view"]
