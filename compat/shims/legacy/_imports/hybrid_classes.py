"""The cache class that each hybrid model had for itself, until DynamicCache learnt to hold its state."""

import functools
import re
from types import ModuleType
from typing import Any

from transformers import cache_utils
from transformers.cache_utils import DynamicCache

from ...port._refusals import refusal
from .._inspection.callers import caller
from .._state.mode import MODE

_STATE_LISTS = ("conv_states", "ssm_states", "recurrent_states", "conv_cache")


def old_class(module: ModuleType, name: str) -> type | None:
    is_of_a_model = module.__name__.startswith("transformers.models.") and "DynamicCache" in vars(module)
    is_named_so = re.fullmatch(r"\w*Hybrid\w+Cache|\w+DynamicCache", name) and "Chunked" not in name
    return _hybrid_class(name) if is_of_a_model and is_named_so and _HOLDS_OTHER_STATE else None


_HOLDS_OTHER_STATE = "LinearAttentionLayer" in vars(cache_utils)


class _AnyHybrid(type(DynamicCache)):  # type: ignore[misc]
    def __instancecheck__(cls, cache: Any) -> bool:
        """The model used to return this class, and returns a DynamicCache now."""
        is_hybrid = type(cache) is DynamicCache and any(hasattr(layer, "conv_states") for layer in cache.layers)
        return (is_hybrid and cls.__module__ == __name__) or type.__instancecheck__(cls, cache)


@functools.cache
def _hybrid_class(name: str) -> type:
    def init(cache: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        """The batch size, dtype and device come with the first tokens."""
        MODE.note_repair("hybrid-model-cache", caller())
        DynamicCache.__init__(cache, config=config.get_text_config(decoder=True))

    def refuse(cache: Any, *states: Any) -> Any:
        raise refusal(f"{name} no longer keeps its states in lists", "Read them from cache.layers[i].")

    members = {"__init__": init, "__module__": __name__, **dict.fromkeys(_STATE_LISTS, property(refuse, refuse))}
    return _AnyHybrid(name, (DynamicCache,), members)


def __getattr__(name: str) -> type:
    """Lets pickle find these classes."""
    if not name.endswith("Cache"):
        raise AttributeError(name)
    return _hybrid_class(name)
