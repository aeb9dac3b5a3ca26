"""Hands a model its cache in the form that it takes, and puts what it returns back into that cache."""

from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache

from .._caches.dynamic import empty_cache
from .._caches.held import HeldCache
from .._errors import describe, unsupported
from .._storage import positions
from .._storage.layers import LayerStorage
from .._storage.lineage import cache_kind, is_group, overrides
from .._storage.lists import ListStorage
from .._storage.own import HeldStorage
from .._view import history
from .._view.view import CacheView, EncoderDecoderView, view
from .making import own_cache
from .traits import Traits

_USE_CACHE_FOR = "make one with kvcompat.cache_for(model)"
_TOKENS_FIRST = "_kvcompat_tokens_first"


def check_suits(model: Any, traits: Traits, cache: Any, kv: CacheView) -> None:
    storage, name = kv._storage, type(model).__name__
    storage.check_writable()
    if model.training and getattr(model, "is_gradient_checkpointing", False):
        raise unsupported(model, "in training, gradient checkpointing makes its layers ignore the cache")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise unsupported(model, "it adds its virtual tokens in every pass; use generate")
    if traits.is_encoder_decoder and traits.form != "own" and not isinstance(kv, EncoderDecoderView):
        raise unsupported(cache, f"{name} needs a cache with two halves; {_USE_CACHE_FOR}")
    if traits.has_other_state and not isinstance(storage, HeldStorage) and not storage.has_other_state():
        raise unsupported(cache, f"it cannot hold the state of every layer of {name}; {_USE_CACHE_FOR}")
    if traits.form == "tuples":
        _check_is_plain(kv, f"{name} takes tuples")


def _is_plain(kv: CacheView) -> bool:
    cache = kv._storage.cache
    is_dynamic = isinstance(kv._storage, (ListStorage, LayerStorage)) and cache_kind(cache.__class__) == "dynamic"
    return isinstance(cache, HeldCache) or (is_dynamic and not overrides(cache, "update"))


def _check_is_plain(kv: CacheView, reason: str) -> None:
    if not _is_plain(kv):
        raise unsupported(kv._storage.cache, f"{reason}, and would never call its update(); {_USE_CACHE_FOR}")


def converted(model: Any, traits: Traits, cache: Any, kv: CacheView, rows: int) -> Any:
    if isinstance(cache, HeldCache) and cache.state is not None:
        return _swapped(cache.state) if _TOKENS_FIRST in vars(cache) else cache.state
    if traits.form == "tuples":
        return kv._as_tuple() or None
    if traits.only_wraps and type(kv._storage) is ListStorage and not len(kv) and _is_plain(kv):
        return None  # It may take any cache for a filled one, as Fuyu does.
    if not isinstance(cache, HeldCache):
        return cache
    if traits.form == "own":
        return own_cache(model, traits, rows)
    plain = empty_cache(None)
    for layer, (keys, values) in enumerate(kv):
        plain.update(keys, values, layer)
    return plain


def take_back(model: Any, cache: Any, kv: CacheView, returned: Any, rows: int, seen: int, stored: int) -> None:
    """`seen` and `stored` are the counts of tokens after this pass."""
    if returned is None:
        raise unsupported(model, "it returned no cache; a model that is not a decoder keeps none")
    shape = _shape_of_keys(returned)
    is_tokens_elsewhere = len(shape) == 4 and shape[2] != stored and shape[:2] in ((stored, rows), (rows, stored))
    if is_tokens_elsewhere and shape[:2] == (stored, rows) and stored != rows and isinstance(cache, HeldCache):
        setattr(cache, _TOKENS_FIRST, True)
    if _TOKENS_FIRST in vars(cache):
        returned = _swapped(returned)  # ChatGLM has tokens before rows, and a reorder needs the rows first.
    layers = None if is_tokens_elsewhere or _TOKENS_FIRST in vars(cache) else _layers_of(returned, rows)
    if layers is None or len(layers[0]) != (4 if isinstance(kv, EncoderDecoderView) else 2):
        _keep_whole(model, cache, returned, rows, seen)
        return
    _check_is_plain(kv, f"{type(model).__name__} updates a copy")
    halves = [kv.self_attention, kv.cross_attention] if isinstance(kv, EncoderDecoderView) else [kv]
    for index, half in enumerate(halves):
        for layer, tensors in enumerate(layers):
            # Not through the view, which would take the longer tensors as making up for an eviction.
            half._storage.put(layer, "keys", tensors[2 * index])
            half._storage.put(layer, "values", tensors[2 * index + 1])
    kv._storage.set_counter(seen)
    if isinstance(returned, Cache) and positions.PADDING_RECORDS in vars(returned):  # A policy has evicted from it.
        positions.copy_counts(view(returned)._storage, kv._storage)
        positions.copy_records(returned, cache)
        history.bring_up_to_date(kv._storage)


def _shape_of_keys(returned: Any) -> tuple[int, ...]:
    has_layers = isinstance(returned, (tuple, list)) and len(returned) and is_group(returned[0]) and len(returned[0])
    return tuple(getattr(returned[0][0], "shape", ())) if has_layers else ()


def _swapped(layers: Any) -> tuple[tuple[Tensor, ...], ...]:
    return tuple(tuple(tensor.transpose(0, 1) for tensor in layer) for layer in layers)


def _layers_of(returned: Any, rows: int) -> list[Any] | None:
    """Return each layer's tensors, if they are ordinary keys and values and nothing else."""
    if isinstance(returned, Cache):
        if type(returned).__name__ not in ("DynamicCache", "EncoderDecoderCache"):
            return None
        returned = view(returned)._as_tuple()
    if not isinstance(returned, (tuple, list)) or not returned:
        return None
    for layer in returned:
        if not is_group(layer) or len(layer) != len(returned[0]):
            return None
        if not all(isinstance(tensor, Tensor) and tensor.ndim == 4 and len(tensor) == rows for tensor in layer):
            return None
        if len(layer) < 2 or layer[0].shape[:3] != layer[1].shape[:3]:
            return None
    return list(returned)


def _keep_whole(model: Any, cache: Any, returned: Any, rows: int, seen: int) -> None:
    if not isinstance(cache, HeldCache):
        raise unsupported(cache, f"it cannot hold the {describe(returned)} that {type(model).__name__} returns")
    state = getattr(returned, "__dict__", {})
    cache.state, cache.rows, cache._seen_tokens = returned, rows, seen
    cache.key_cache, cache.value_cache = state.get("key_cache", []), state.get("value_cache", [])
    cache.hides_keys = isinstance(returned, tuple) or "layers" in state
