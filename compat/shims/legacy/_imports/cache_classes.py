"""The classes that transformers.cache_utils has lost."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from transformers import cache_utils

from ...port._lists import HAS_LAYERS
from ...port._static import ROOM
from .._caches import quantized
from .._caches.constructors import static_init
from .._state.mode import MISSING, MODE

HOME = cache_utils.__name__
ALIASES: dict[str, type] = {}  # What transformers' own code goes on finding under a name that was taken away.


def _subclass(name: str, base: type, init: Callable[..., None]) -> type:
    # Under the old address, so that it can be pickled.
    return type(name, (base,), {"__init__": init, "__module__": HOME})


def _static(name: str) -> type:
    def construct(cache: Any, config: Any, max_cache_len: int, **unused: Any) -> None:
        cache_utils.StaticCache.__init__(cache, config, max_cache_len, offloading=name.startswith("Offloaded"))
        vars(cache)[ROOM] = max_cache_len

    return _subclass(name, cache_utils.StaticCache, static_init(construct))


def _offloaded(name: str) -> type:
    return _subclass(
        name, cache_utils.DynamicCache, lambda cache: cache_utils.DynamicCache.__init__(cache, offloading=True)
    )


def _quantized_class(name: str) -> type:
    backend = name.removesuffix("QuantizedCache")
    return _subclass(name, cache_utils.QuantizedCache, quantized.quantized_init(None, backend))


_MAKERS: dict[str, Callable[[str], type]] = {
    **dict.fromkeys(["HybridCache", "HybridChunkedCache", "SlidingWindowCache"], _static),
    **dict.fromkeys(["OffloadedStaticCache", "OffloadedHybridCache"], _static),
    **dict.fromkeys(["HQQQuantizedCache", "QuantoQuantizedCache"], _quantized_class),
    **dict.fromkeys(["CacheConfig", "QuantizedCacheConfig"], functools.partial(getattr, quantized)),
    "OffloadedCache": _offloaded,
}


@functools.cache
def _made(name: str) -> type:
    return _MAKERS[name](name)


def old_class(module: ModuleType, name: str) -> type | None:
    is_gone = HAS_LAYERS and name in _MAKERS and name not in vars(cache_utils)
    return _made(name) if is_gone and module.__name__.partition(".")[0] == "transformers" else None


def install() -> None:
    # From 5.5 this is another name for StaticCache, which misleads isinstance.
    if HAS_LAYERS and vars(cache_utils).get("SlidingWindowCache") is cache_utils.StaticCache:
        ALIASES["SlidingWindowCache"] = cache_utils.StaticCache
        MODE.patch(cache_utils, "SlidingWindowCache", MISSING)
