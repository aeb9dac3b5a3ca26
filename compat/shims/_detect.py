"""Chooses a storage by what the object is."""

from functools import cache as memoize

from transformers.cache_utils import Cache

from ._errors import unsupported
from ._layers import LayerStorage
from ._lists import ListStorage
from ._processor import ProcessorStorage
from ._storage import Storage
from ._tuples import TupleStorage


@memoize
def _other_kind(cache_class: type) -> str | None:
    # Quantized and offloaded caches derive from DynamicCache until 4.55, so isinstance won't do.
    stock = (base.__name__ for base in cache_class.__mro__ if base.__module__ == Cache.__module__)
    return next((name for name in stock if name not in ("Cache", "DynamicCache")), None)


def storage_for(cache: object) -> Storage:
    if isinstance(cache, (tuple, list)):
        return TupleStorage(cache)
    if not isinstance(cache, Cache):
        raise unsupported(cache, "expected a transformers Cache or a tuple of (keys, values) pairs")
    if kind := _other_kind(cache.__class__):
        raise unsupported(cache, f"only dynamic caches are supported, and this is a {kind}")
    state = vars(cache)
    if state.get("offloading"):
        raise unsupported(cache, "offloaded caches are not supported")
    has_lists = isinstance(state.get("key_cache"), list) and isinstance(state.get("value_cache"), list)
    has_layers = isinstance(state.get("layers"), list)
    if has_lists and has_layers:
        raise unsupported(cache, "it has `key_cache` lists of its own, while transformers reads `layers`")
    if has_layers:
        return ProcessorStorage(cache) if "cache_processor" in state else LayerStorage(cache)
    if has_lists and "max_cache_len" not in state:
        return ListStorage(cache)
    raise unsupported(cache, "its storage layout is unknown")
