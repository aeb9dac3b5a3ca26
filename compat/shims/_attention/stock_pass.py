"""A pass of stock attention layers, which checks once what `InterfacePass` has to check in each layer.

Stock layers only append to a stock dynamic cache, so its updates need no watching. A decode step with no mask then
goes straight to the model's own attention function.
"""

from collections.abc import Callable
from typing import Any

from .._storage.base import Storage
from .._storage.layers import LayerStorage
from .._storage.lineage import original_class
from .._storage.lists import ListStorage
from . import untouched
from .decoders import sliding_window
from .interface_pass import InterfacePass
from .slots import UNTOUCHED
from .step import quick_step


def is_stock_function(function: Any) -> bool:
    """`__module__` would not tell, since a wrapper copies it. With `kernels` installed, that wraps each attention."""
    if not str(getattr(function, "__globals__", {}).get("__name__")).startswith(("transformers.", "kernels.")):
        return False
    return not hasattr(function, "__wrapped__") or is_stock_function(function.__wrapped__)


def _only_appends(storage: Storage) -> bool:
    cache = storage.cache
    if type(storage) not in (LayerStorage, ListStorage) or "update" in vars(cache):
        return False
    layers = cache.layers if type(storage) is LayerStorage else ()
    kinds: set[Any] = {*map(type, layers), getattr(cache, "layer_class_to_replicate", None)} - {None}
    if any(kind.__name__ != "DynamicLayer" for kind in kinds) or "update" in set().union(*map(vars, layers)):
        return False
    return all(is_stock_function(kind.update) for kind in (original_class(cache), *kinds))


class StockPass(InterfacePass):
    _appending: Storage | None = None
    _is_plain = False  # A layer that gets one token and no mask attends to all of its keys.

    def _watch_updates(self, storage: Storage) -> None:
        self._appending = storage if _only_appends(storage) else None
        if self._appending is None:
            super()._watch_updates(storage)
            return
        is_unpadded = self._padding.is_known and self._padding.masked is None
        is_causal_sdpa = self._is_causal and self._implementation == "sdpa"
        self._is_plain = is_unpadded and is_causal_sdpa and not self._replacements and not self._may_have_windows()

    def _may_have_windows(self) -> bool:
        return self._appending is None or sliding_window(self.decoder.config) is not None

    def receive(self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if (storage := self._appending) is None:
            return super().receive(function, args, options)
        attention, queries, keys = args[0], args[1], args[2]
        layer, new, tokens = attention.layer_idx, queries.shape[2], keys.shape[2]
        if storage.raw(layer, "keys") is not keys:  # Something between the layer and its cache is not stock after all.
            return super().receive(function, args, options)
        eviction, (hidden, places, _, _, state) = storage.eviction(layer), self._slots.get(layer, UNTOUCHED)
        if args[4] is not None or hidden is not None or state or new > 1 or tokens == 1 or not self._is_plain:
            self._note_update(layer, keys, tokens - new, tokens - new, eviction)
            return super().receive(function, args, options)
        if self.tokens:
            self._stamps.append(untouched.stamp(layer, keys, eviction))
        fields = {
            "layer": layer,
            "queries": queries,
            "keys": keys,
            "values": args[3],
            "is_prefill": False,
            "state": {},
            "cache": self._whole,
            "_scale": options.get("scaling"),
            "_places": places,
            "_seen": tokens + eviction[0],
            "_rope": self._rope(attention, self._rotations.copy()),
        }
        self._steps.append((quick_step(fields), True, True))
        return function(*args, **options)
