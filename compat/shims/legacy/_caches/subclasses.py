"""Caches and cache layers that old code defines."""

import abc
import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from ..._caches.list_cache import ListMethods
from ..._caches.old_methods import UpdateSignature, adapt_length, is_adapted
from ...port import _own_lists, _static
from ...port._lists import HAS_LAYERS, HAS_PROCESSORS
from ...port._own_lists import LAYER_WORDS, LIST_WORDS
from .._inspection.callers import (
    AdaptedAttribute,
    adapter_of,
    caller,
    is_adapter,
    is_old,
    is_old_module,
    note_caller,
    old_function,
    words,
)
from .._inspection.restoring import restore
from .._state import passes
from .._state.mode import MODE, on_each_subclass


class OwnLists(_own_lists.OwnLists):
    def crop(self, max_length: int) -> None:
        self._crop(-int(self.get_seq_length()) if max_length == 0 and is_old(caller()) else max_length)


def _own_functions(cls: type) -> list[Any]:
    members = (member for base in cls.__mro__ if is_old_module(base.__module__) for member in vars(base).values())
    return [getattr(member, "fget", member) for member in members if not isinstance(member, type)]


def _calls_of(cls: type) -> set[str]:
    """Collect the names in the methods that an override would pass on to its base."""
    members = (getattr(cls, name, None) for name in ("__init__", "update", "get_seq_length", "reorder_cache", "crop"))
    return set().union(*(words(old) for method in members if (old := old_function(method))))


def _is_written_for_lists(cls: type) -> bool:
    used = set().union(*map(words, _own_functions(cls)))
    # One that calls DynamicCache's methods by name must stay on the layers, which its lists then write through to.
    if used & LAYER_WORDS or (issubclass(cls, DynamicCache) and "DynamicCache" in _calls_of(cls)):
        return False
    stands_alone = not issubclass(cls, DynamicCache) and all(
        old_function(getattr(cls, name)) for name in ("update", "get_seq_length")
    )
    return bool(used & LIST_WORDS) or (stands_alone and "super" not in words(cls.update))  # type: ignore[attr-defined]


def _move_onto_lists(cls: type) -> bool:
    """Swap the stock base for OwnLists. A subclass of any other kind of cache stays as it is."""
    stock = [base for base in cls.__mro__ if issubclass(base, Cache) and not is_old_module(base.__module__)]
    if not set(stock) <= {Cache, DynamicCache}:
        return False
    for child in cls.__mro__:
        if is_old_module(child.__module__) and set(bases := child.__bases__) & set(stock):
            child.__bases__ = tuple(dict.fromkeys(OwnLists if base in stock else base for base in bases))
            MODE.on_exit(functools.partial(setattr, child, "__bases__", bases))
            MODE.note(
                f"{child.__name__}, written for key_cache lists",
                next(iter(filter(None, map(old_function, _own_functions(child)))), child),
            )
    return True


def _with_cache_kwargs(update: Callable[..., Any], position: int) -> Callable[..., Any]:
    signature = UpdateSignature(update, position)

    @adapter_of(update)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        kwargs, supplied = signature.without_new_keyword(kwargs), None
        if signature.lacks(args, kwargs) and not is_old(caller()):
            MODE.note("update's cache_kwargs", update)
            supplied = passes.cache_kwargs(next(given for given in args if isinstance(given, Tensor)))
            kwargs[str(signature.name)] = supplied
        updated = update(*args, **kwargs)
        if supplied is not None and len(args) == 4:
            _static.after_update(args[0], args[3], supplied.get("cache_position"))
        # From 4.57 a layer that does not say so counts as empty.
        if getattr(args[0], "is_initialized", None) is False and getattr(args[0], "keys", None) is not None:
            args[0].is_initialized = True
        return updated

    return adapted


def _with_positions(get_mask_sizes: Callable[..., Any]) -> Callable[..., Any]:
    @adapter_of(get_mask_sizes)
    def adapted(owner: Any, query: Any = None, *args: Any, **kwargs: Any) -> Any:
        query = kwargs.pop("cache_position", query)
        if isinstance(query, int):  # From 5.4.
            query = passes.cache_position(query, getattr(getattr(owner, "keys", None), "device", None))
        return get_mask_sizes(owner, query, *args, **kwargs)

    return adapted


def _ignoring_zero(crop: Callable[..., Any]) -> Callable[..., Any]:
    @adapter_of(crop)
    def adapted(owner: Any, *args: Any, **kwargs: Any) -> Any:
        # From 5.14 generate says crop(0) for "remove nothing".
        return None if args == (0,) and not is_old(caller()) else crop(owner, *args, **kwargs)

    return adapted


def _adapt_methods(cls: Any, cache_kwargs_position: int) -> None:
    own = {name: member for name, member in vars(cls).items() if inspect.isfunction(member) and old_function(member)}
    if "update" in own:
        MODE.patch(cls, "update", _with_cache_kwargs(own["update"], cache_kwargs_position))
    if "get_mask_sizes" in own and "cache_position" in inspect.signature(own["get_mask_sizes"]).parameters:
        MODE.patch(cls, "get_mask_sizes", _with_positions(own["get_mask_sizes"]))
    if "crop" in own and "tokens_to_remove" not in inspect.signature(own["crop"]).parameters:
        MODE.patch(cls, "crop", _ignoring_zero(own["crop"]))
    if (
        "get_seq_length" in own
        and issubclass(cls, Cache)
        and len(inspect.signature(own["get_seq_length"]).parameters) == 2
    ):
        MODE.patch(cls, "get_seq_length", adapt_length(own["get_seq_length"]))


def adapt_patched_update(cache: Any) -> None:
    """Libraries also assign an `update` to a class that exists, a stock one too."""
    for cls in {type(cache), DynamicCache} if HAS_LAYERS else ():
        owner = next((base for base in cls.__mro__ if issubclass(base, Cache) and "update" in vars(base)), Cache)
        update = vars(owner)["update"]
        if not is_adapter(update) and not is_adapted(update) and inspect.isfunction(update) and old_function(update):
            MODE.patch(owner, "update", _with_cache_kwargs(update, 4))
    own = vars(cache).get("update") if HAS_LAYERS and isinstance(cache, Cache) else None
    if own is not None and not is_adapter(own) and old_function(own):
        cache.update = AdaptedAttribute(own, functools.partial(_with_cache_kwargs, position=3))


def _adapt_cache(cls: Any) -> None:
    if not is_old_module(cls.__module__) or (issubclass(cls, ListMethods) and not issubclass(cls, OwnLists)):
        return
    if HAS_LAYERS:
        if not issubclass(cls, OwnLists) and _is_written_for_lists(cls):
            _move_onto_lists(cls)
        _adapt_methods(cls, 4)
    elif (
        "get_max_length" in vars(cls)
        and "get_max_cache_shape" not in vars(cls)
        and hasattr(Cache, "get_max_cache_shape")
    ):
        MODE.patch(cls, "get_max_cache_shape", vars(cls)["get_max_length"])


def _adapt_layer(cls: Any) -> None:
    if not is_old_module(cls.__module__):
        return
    MODE.on_exit(functools.partial(abc.update_abstractmethods, cls))
    _adapt_methods(cls, 3)
    own, base = vars(cls), cache_utils.CacheLayerMixin
    if "get_max_cache_shape" in own and "get_max_length" not in own and "get_max_length" in base.__abstractmethods__:
        MODE.patch(cls, "get_max_length", own["get_max_cache_shape"])
    initialize: Any = getattr(cls, "lazy_initialization", None)
    if getattr(initialize, "__isabstractmethod__", False) and "update" in own:
        MODE.patch(cls, "lazy_initialization", lambda layer, *states: None)
    elif (
        "lazy_initialization" in own
        and initialize.__code__.co_argcount == 2
        and not initialize.__code__.co_flags & inspect.CO_VARARGS
    ):
        MODE.patch(cls, "lazy_initialization", adapter_of(initialize)(lambda layer, keys, *_: initialize(layer, keys)))
    abc.update_abstractmethods(cls)


def _cache_init(cache: Any, *args: Any, **kwargs: Any) -> None:
    if not args and not kwargs and type(cache) is not Cache and _move_onto_lists(type(cache)):
        OwnLists.__init__(cache)
        return
    if "layer_classes" in kwargs and not HAS_PROCESSORS:
        note_caller("Cache(layer_classes=...)")
        kinds = kwargs.pop("layer_classes")
        kwargs |= (
            {"layers": [kind() for kind in kinds]} if isinstance(kinds, list) else {"layer_class_to_replicate": kinds}
        )
    Cache.__init__(cache, *args, **kwargs)


def _restore_layer_methods() -> None:
    base = cache_utils.CacheLayerMixin
    if hasattr(base, "get_max_length"):
        restore(base, get_max_cache_shape=lambda layer: layer.get_max_length())
    restore(base, dtype=property(lambda layer: layer.keys.dtype))
    for kind in (cache_utils.DynamicLayer, cache_utils.StaticLayer):
        initialize = vars(kind).get("lazy_initialization")
        if initialize is not None and initialize.__code__.co_argcount == 3:  # From 5.0 it wants the values too.
            restore(kind, lazy_initialization=functools.partialmethod(_initialize, initialize))


def _initialize(layer: Any, initialize: Any, key_states: Tensor, value_states: Tensor | None = None) -> None:
    initialize(layer, key_states, key_states if value_states is None else value_states)


def install() -> None:
    on_each_subclass(Cache, _adapt_cache)
    if HAS_LAYERS:
        restore(Cache, __init__=_cache_init)
        on_each_subclass(cache_utils.CacheLayerMixin, _adapt_layer)
        _restore_layer_methods()
