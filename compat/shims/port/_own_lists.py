"""The base under a cache subclass that was written for `key_cache` lists, on releases that keep layers."""

from collections.abc import Callable
from typing import Any

from transformers.cache_utils import DynamicCache

from .._caches.list_cache import ListMethods
from .._probes import outside_caller
from ._cache_methods import pairs
from ._lists import counter
from ._refusals import refusal

LIST_WORDS = {"key_cache", "value_cache", "_seen_tokens", "seen_tokens"}
LAYER_WORDS = {"layers", "layer_class_to_replicate", "layer_classes"}


def _on_lists(name: str) -> Callable[..., Any]:
    def method(cache: Any, *args: Any, **kwargs: Any) -> Any:
        if not cache.key_cache and cache.get_seq_length():
            raise refusal(
                f"{type(cache).__name__} keeps its tokens outside key_cache", f"Give it a {name}() of its own."
            )
        return getattr(ListMethods, name)(cache, *args, **kwargs)

    return method


def _own_state(name: str) -> property:
    def state(cache: Any) -> dict[str, Any]:
        own: dict[str, Any] = vars(cache)
        # It was filled as a stock cache: before legacy mode, or before its class or its __dict__ was swapped.
        if "layers" in own and own.keys() & {"layer_class_to_replicate", "layer_classes"}:
            stock = DynamicCache()
            vars(stock).update({key: value for key, value in own.items() if key not in LIST_WORDS})
            held, seen = pairs(stock), counter(stock)
            if held:
                own.update(
                    key_cache=[pair[0] for pair in held], value_cache=[pair[1] for pair in held], _seen_tokens=seen
                )
            for key in {*vars(DynamicCache()), *LAYER_WORDS, "cache_processor"}:
                own.pop(key, None)
        return own

    # A default on first use, since such a subclass need not call super().__init__().
    return property(
        lambda cache: state(cache).setdefault(name, 0 if name == "_seen_tokens" else []),
        lambda cache, value: state(cache).update({name: value}),
    )


class OwnLists(ListMethods):
    """Takes the place of Cache or DynamicCache under a subclass that was written for the lists."""

    key_cache: Any = _own_state("key_cache")
    value_cache: Any = _own_state("value_cache")
    _seen_tokens: Any = _own_state("_seen_tokens")
    reorder_cache, batch_select_indices = _on_lists("reorder_cache"), _on_lists("batch_select_indices")
    batch_repeat_interleave, _crop = _on_lists("batch_repeat_interleave"), _on_lists("crop")

    def __init__(self, data: Any = None, *args: Any, **kwargs: Any) -> None:
        # The old Cache.__init__ left alone whatever the subclass had set before.
        for name, default in {"key_cache": [], "value_cache": [], "_seen_tokens": 0}.items():
            self.__dict__.setdefault(name, default)
        given = kwargs.get("_distributed_cache_data", data)
        for layer, (keys, values) in enumerate(() if given is None or isinstance(given, int) else given):
            ListMethods.update(self, keys, values, layer)

    def crop(self, max_length: int) -> None:
        if max_length == 0 and not outside_caller().startswith("transformers."):
            max_length = -int(self.get_seq_length())
        self._crop(max_length)
