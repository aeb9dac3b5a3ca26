"""The test kit: tiny models, oracles that use no cache, the reference kernel, and a check for custom caches."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cache_check import check_cache
    from .eviction import evicted_logits
    from .flash import reference_kernel
    from .models import tiny_model
    from .oracle import uncached_logits
    from .weights import token_ids

__all__ = ["check_cache", "evicted_logits", "reference_kernel", "tiny_model", "token_ids", "uncached_logits"]

# These load on first use, so that an edit to one cannot change what the tests that do without it measured.
_LAZY = {
    "check_cache": ".cache_check",
    "evicted_logits": ".eviction",
    "reference_kernel": ".flash",
    "tiny_model": ".models",
    "token_ids": ".weights",
    "uncached_logits": ".oracle",
}


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name], __name__), name)
    if name.isidentifier() and find_spec(f".{name}", __name__):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
