"""Chooses a storage by what the object is."""

from typing import Any

from transformers.cache_utils import Cache

from .._errors import unsupported
from .base import Storage
from .layers import LayerStorage
from .lineage import cache_kind, layer_kind, overrides
from .lists import ListStorage
from .offloaded import OffloadedLayers, OffloadedLists, OffloadedProcessor
from .own import HeldStorage, OwnStorage
from .processor import ProcessorStorage
from .quantized_layouts import QuantizedLayers, QuantizedLists, QuantizedProcessor
from .static_layouts import StaticLayers, StaticLists
from .subclasses import COUNTING_ITSELF
from .tuples import TupleStorage

_STORAGES: dict[tuple[str, str], type[Storage]] = {
    ("lists", "dynamic"): ListStorage,
    ("lists", "quantized"): QuantizedLists,
    ("lists", "static"): StaticLists,
    ("lists", "offloaded"): OffloadedLists,
    ("processor", "dynamic"): ProcessorStorage,
    ("processor", "quantized"): QuantizedProcessor,
    ("processor", "static"): StaticLayers,
    ("processor", "offloaded"): OffloadedProcessor,
    ("layers", "dynamic"): LayerStorage,
    ("layers", "quantized"): QuantizedLayers,
    ("layers", "static"): StaticLayers,
    ("layers", "offloaded"): OffloadedLayers,
}
_LIST_MARKS = {"_quantized_key_cache": "quantized", "max_cache_len": "static", "original_device": "offloaded"}
_PROCESSORS = {"QuantizedCacheProcessor": "quantized", "OffloadedCacheProcessor": "offloaded"}


def storage_for(cache: object) -> Storage:
    if isinstance(cache, (tuple, list)):
        return TupleStorage(cache)
    if hasattr(type(cache), "_kvcompat_held"):
        return HeldStorage(cache)
    if _is_a_models_own(cache):
        return OwnStorage(cache)
    if not isinstance(cache, Cache):
        raise unsupported(cache, "expected a transformers Cache or a tuple of (keys, values) pairs")
    state = vars(cache)
    has_lists = isinstance(state.get("key_cache"), list) and isinstance(state.get("value_cache"), list)
    has_layers = isinstance(state.get("layers"), list)
    if has_lists and has_layers:
        raise unsupported(
            cache, "it has `key_cache` lists of its own, while transformers reads `layers`; derive it from ListCache"
        )
    declared = cache_kind(cache.__class__)
    if has_layers:
        layout, kind = "processor" if "cache_processor" in state else "layers", _kind_of_layers(cache, state)
        # A plain Cache can be given layers of any kind.
        agrees = declared in (kind, "dynamic")
    else:
        layout, kind = "lists", next((kind for mark, kind in _LIST_MARKS.items() if mark in state), "dynamic")
        agrees = has_lists and declared == kind
    if not agrees:
        raise unsupported(cache, "its storage layout is unknown to this version of kvcompat")
    storage = _STORAGES[layout, kind]
    return (COUNTING_ITSELF.get(storage, storage) if overrides(cache, "get_seq_length") else storage)(cache)


def _is_a_models_own(cache: object) -> bool:
    kind = type(cache)
    is_stock = kind.__module__.startswith("transformers.models.") or kind.__name__ == "MambaCache"
    return is_stock and any(name in vars(cache) for name in ("conv_states", "conv_cache", "rnn_state"))


def _kind_of_layers(cache: Any, state: dict[str, Any]) -> str:
    classes = (*map(type, state["layers"]), state.get("layer_class_to_replicate") or object)
    kind = next((kind for kind in map(layer_kind, classes) if ("layers", kind) in _STORAGES), None)
    # Where every layer has linear attention beside its keys, only the cache's class tells.
    kind = kind or ("static" if cache_kind(cache.__class__) == "static" else "dynamic")
    outer = "offloaded" if state.get("offloading") else None
    if (processor := state.get("cache_processor")) is not None:
        outer = next(
            (_PROCESSORS[base.__name__] for base in type(processor).__mro__ if base.__name__ in _PROCESSORS), None
        )
        if outer is None:
            raise unsupported(cache, f"its {type(processor).__name__} keeps tokens outside the layers")
    if outer and kind != "dynamic":
        raise unsupported(cache, f"a {kind} cache that is also {outer} is not supported")
    return outer or kind
