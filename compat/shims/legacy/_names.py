"""Classes that can no longer be imported."""

import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from transformers import cache_utils
from transformers.utils import import_utils

from . import _quantized
from ._callers import adapter_of, importer, is_old, note_caller
from ._constructors import static_init
from ._lists import HAS_LAYERS
from ._mode import MISSING, MODE, refusal

USE_HOOKS = "To see or evict queries, keys and values, use kvcompat.on_attention or kvcompat.compress."

_REMOVED = {
    "SinkCache": "Use kvcompat.compress with the policy in examples/streaming_llm.py.",
    "MambaCache": "Let the model make its own cache.",
    "CacheProcessor": "Subclass kvcompat.ListCache.",
    "QuantizedCacheProcessor": "Use kvcompat.quantized_cache, or subclass kvcompat.ListCache.",
}


def _subclass(name: str, base: type, init: Callable[..., None]) -> type:
    # Under the old address, so that it can be pickled.
    return type(name, (base,), {"__init__": init, "__module__": cache_utils.__name__})


def _removed(name: str) -> type:
    """It can be imported, and used in isinstance."""

    def init(cache: Any, *args: Any, **kwargs: Any) -> None:
        raise refusal(f"{name} has been removed", _REMOVED[name])

    return type(name, (), {"__init__": init})


def _static(name: str) -> type:
    def construct(cache: Any, config: Any, max_cache_len: int, **unused: Any) -> None:
        cache_utils.StaticCache.__init__(cache, config, max_cache_len, offloading=name.startswith("Offloaded"))

    return _subclass(name, cache_utils.StaticCache, static_init(construct))


def _offloaded(name: str) -> type:
    return _subclass(
        name, cache_utils.DynamicCache, lambda cache: cache_utils.DynamicCache.__init__(cache, offloading=True)
    )


def _quantized_class(name: str) -> type:
    backend = name.removesuffix("QuantizedCache")
    return _subclass(name, cache_utils.QuantizedCache, _quantized.quantized_init(None, backend))


_MAKERS: dict[str, Callable[[str], type]] = {
    **dict.fromkeys(_REMOVED, _removed),
    **dict.fromkeys(["HybridCache", "HybridChunkedCache", "SlidingWindowCache"], _static),
    **dict.fromkeys(["OffloadedStaticCache", "OffloadedHybridCache"], _static),
    **dict.fromkeys(["HQQQuantizedCache", "QuantoQuantizedCache"], _quantized_class),
    **dict.fromkeys(["CacheConfig", "QuantizedCacheConfig"], functools.partial(getattr, _quantized)),
    "OffloadedCache": _offloaded,
}


@functools.cache
def _old_class(name: str) -> type:
    return _MAKERS[name](name)


class _Unpatchable(type):
    """Stands for a class such as LlamaFlashAttention2. As an alias, a patch meant for it would reach every model."""

    def _refuse(cls, *args: Any, **kwargs: Any) -> Any:
        raise refusal(f"{cls.__name__} has been merged into one class for all kinds of attention", USE_HOOKS)

    __call__ = __setattr__ = __delattr__ = _refuse


@functools.cache
def _merged_attention(name: str) -> type:
    return _Unpatchable(name, (), {"forward": _Unpatchable._refuse})


def _serve(module: ModuleType, find: Callable[[str], Any]) -> None:
    """Give old code what `find` returns for a name that the module lacks."""
    fallback = vars(module).get("__getattr__")

    def module_getattr(name: str) -> Any:
        if (found := find(name)) is not None:
            return found
        if fallback is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return fallback(name)

    MODE.patch(module, "__getattr__", module_getattr)


def serve_merged_attention(module: ModuleType) -> None:
    def find(name: str) -> type | None:
        family = re.fullmatch(r"(\w+?)(FlashAttention2|SdpaAttention)", name)
        if family and f"{family[1]}Attention" in vars(module) and is_old(importer()):
            note_caller(name)
            return _merged_attention(name)
        return None

    if "__getattr__" not in vars(module):
        _serve(module, find)


def _restore_classes() -> None:
    aliases = {}
    # From 5.5 this is another name for StaticCache, which misleads isinstance.
    if vars(cache_utils).get("SlidingWindowCache") is cache_utils.StaticCache:
        aliases["SlidingWindowCache"] = cache_utils.StaticCache
        MODE.patch(cache_utils, "SlidingWindowCache", MISSING)

    def find(name: str) -> Any:
        if name not in _MAKERS or name in vars(cache_utils) or not is_old(importer()):
            return aliases.get(name)
        note_caller(name)
        return _old_class(name)

    _serve(cache_utils, find)
    # On the class, since importing some modules replaces the top-level module object.
    lazy_getattr = import_utils._LazyModule.__getattr__

    def top_level_getattr(module: Any, name: str) -> Any:
        found = find(name) if name in _MAKERS and module.__name__ == "transformers" else None
        return lazy_getattr(module, name) if found is None else found

    MODE.patch(import_utils._LazyModule, "__getattr__", top_level_getattr)


def _restore_package_check() -> None:
    is_available = import_utils._is_package_available

    @adapter_of(is_available)
    def answer(pkg_name: str, return_version: bool = False) -> Any:
        found = is_available(pkg_name, return_version)
        # From 5.3 this is always a pair, and so always true.
        if MODE.is_on and isinstance(found, tuple) and not return_version and is_old(sys._getframe(1)):
            note_caller("_is_package_available")
            return found[0]
        return found

    MODE.patch(import_utils, "_is_package_available", answer)


def install() -> None:
    if HAS_LAYERS:
        _restore_classes()
    if isinstance(import_utils._is_package_available("torch"), tuple):
        _restore_package_check()
