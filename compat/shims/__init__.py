"""The run-time layer. It imports only torch, transformers and the standard library."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from . import _release  # noqa: F401
from ._caches.dynamic import dynamic_cache
from ._caches.list_cache import ListCache
from ._caches.quantized import quantized_cache
from ._caches.static import static_cache
from ._errors import UnsupportedCacheError
from ._find import find_cache
from ._view.view import CacheView, view

if TYPE_CHECKING:
    from ._attention.hooks import compress, on_attention, replace_attention
    from ._attention.step import AttentionStep
    from ._models.making import cache_for
    from ._models.passes import forward
    from ._models.traits import cache_keyword

__all__ = [
    "AttentionStep",
    "CacheView",
    "ListCache",
    "UnsupportedCacheError",
    "cache_for",
    "cache_keyword",
    "compress",
    "dynamic_cache",
    "find_cache",
    "forward",
    "on_attention",
    "quantized_cache",
    "replace_attention",
    "static_cache",
    "view",
]

# These load on first use, so that an edit to them cannot change what the other tests measured.
_LAZY = {
    "AttentionStep": "._attention.step",
    "cache_for": "._models.making",
    "cache_keyword": "._models.traits",
    "compress": "._attention.hooks",
    "forward": "._models.passes",
    "on_attention": "._attention.hooks",
    "replace_attention": "._attention.hooks",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Stored pickles name these modules.
for _old, _new in {"_list_cache": "list_cache", "_quantized_cache": "quantized", "_static_cache": "static"}.items():
    sys.modules[f"{__name__}.{_old}"] = globals()[_old] = import_module(f"._caches.{_new}", __name__)
