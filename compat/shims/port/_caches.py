"""`cache`: the members of a cache with the meanings that they had up to 4.53."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache

from .._caches.list_cache import ListMethods
from .._caches.old_methods import UpdateSignature, adapt_length
from .._probes import outside_caller, running_modules
from .._storage.lineage import halves, overrides
from . import _cache_methods as old
from ._lists import HAS_LAYERS, LISTS_AND_COUNTERS
from ._own_lists import OwnLists
from ._parts import running_model, running_sequence
from ._releases import minor_of

_WINDOWS_SINCE = 4, 55  # From then on a sliding layer holds only its window.


def _old_members() -> dict[str, Any]:
    if not HAS_LAYERS:
        return LISTS_AND_COUNTERS | ({} if hasattr(Cache, "get_max_length") else {"get_max_length": old.get_max_length})
    return LISTS_AND_COUNTERS | {
        "get_max_length": old.get_max_length,
        "get_max_cache_shape": old.get_max_length,
        "get_usable_length": old.get_usable_length,
        "to_legacy_cache": lambda cache: tuple(old.pairs(cache)),
        "crop": old.crop,
        "reset": old.reset,
        "batch_split": old.batch_split,
        "__getitem__": old.getitem,
        "__iter__": lambda cache: iter(old.pairs(cache)),
        "__len__": lambda cache: old.layer_count((halves(cache) or (cache,))[0]),
    }


def _layer_pairs(cache: Any) -> tuple[old.Pair, ...]:
    if both := halves(cache):
        return tuple(own + cross for own, cross in zip(*map(_layer_pairs, both), strict=True))
    return tuple((layer.keys, layer.values) for layer in cache.layers)


_OF_LISTS = _old_members()
_OF_LAYERS = {name: member for name, member in _OF_LISTS.items() if name != "__len__"} | {
    "to_legacy_cache": _layer_pairs,
    "__getitem__": lambda cache, layer: _layer_pairs(cache)[layer],
    "__iter__": lambda cache: iter(_layer_pairs(cache)),
}


class OldCache:
    """It keeps nothing itself. What the cache's own class or instance defines comes first."""

    __slots__ = ("_cache", "_members")

    def __init__(self, cache: Any, members: dict[str, Any]) -> None:
        object.__setattr__(self, "_cache", cache)
        object.__setattr__(self, "_members", members)

    def _old(self, name: str) -> Any:
        return None if name in vars(self._cache) or overrides(self._cache, name) else self._members.get(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name) if (member := self._old(name)) is None else member.__get__(self._cache)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(member := self._old(name), property):
            member.__set__(self._cache, value)
        else:
            setattr(self._cache, name, value)

    def __delattr__(self, name: str) -> None:
        if isinstance(member := self._old(name), property):
            member.__delete__(self._cache)
        else:
            delattr(self._cache, name)

    def __getitem__(self, layer: Any) -> Any:
        return self.__getattr__("__getitem__")(layer)

    def __iter__(self) -> Iterator[Any]:
        return self.__getattr__("__iter__")()  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return int(self.__getattr__("__len__")())

    def __bool__(self) -> bool:
        return bool(len(self) if self._old("__len__") else self._cache)


def cache(value: Any, written_for: str = "4.53") -> Any:
    """Give a cache, or the class `Cache` or `DynamicCache`, its old members. Anything else is returned as it is."""
    if value is DynamicCache or (value is Cache and HAS_LAYERS):
        return OldDynamicCache
    if not isinstance(value, Cache) or isinstance(value, ListMethods):
        return value
    return OldCache(value, _OF_LAYERS if HAS_LAYERS and minor_of(written_for) >= _WINDOWS_SINCE else _OF_LISTS)


class ListsBase(OwnLists):
    """Also calls the methods of its subclasses with the old arguments."""

    from_batch_splits = classmethod(old.from_batch_splits)
    batch_split = old.batch_split

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adapters = {"update": _with_cache_kwargs, "get_seq_length": adapt_length, "crop": _ignoring_zero}
        for name in adapters.keys() & vars(cls):
            setattr(cls, name, adapters[name](vars(cls)[name]))

    @classmethod
    def from_legacy_cache(cls, past_key_values: Any = None, num_hidden_layers: Any = None) -> Any:
        return old.from_legacy_cache(cls, past_key_values)


def _with_cache_kwargs(update: Callable[..., Any]) -> Callable[..., Any]:
    signature = UpdateSignature(update, 4)

    @functools.wraps(update)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        kwargs = signature.without_new_keyword(kwargs)
        if signature.lacks(args, kwargs) and outside_caller().startswith("transformers."):
            kwargs[str(signature.name)] = _cache_kwargs(args[0])
        return update(*args, **kwargs)

    return adapted


def _cache_kwargs(own: Any) -> dict[str, Any]:
    """Make what the running attention passed to `update` up to 5.3."""
    attention, given = next(iter(running_modules()), (None, {}))
    if not isinstance(hidden := given.get("hidden_states"), Tensor):
        return {}
    rotation = dict(zip(("cos", "sin"), given.get("position_embeddings") or (), strict=False))
    return {**rotation, "cache_position": running_sequence(attention, hidden, own, given, running_model()[1])[1]()}


def _ignoring_zero(crop: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(crop)
    def adapted(own: Any, *args: Any, **kwargs: Any) -> Any:
        # From 5.14 generate says crop(0) for "remove nothing".
        return None if args == (0,) and outside_caller().startswith("transformers.") else crop(own, *args, **kwargs)

    return adapted


# Up to 4.53 the stock class has the lists, and lacks at most `get_max_length` and a counter that can be assigned.
OldDynamicCache: Any = ListsBase if HAS_LAYERS else type("OldDynamicCache", (DynamicCache,), dict(_OF_LISTS))
