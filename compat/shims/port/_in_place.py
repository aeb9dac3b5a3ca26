"""On 4.37 a model updates the cache object that it is given. From 4.38 to 4.40 Llama works on a copy instead."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicCache

from .._find import USUAL_KEYWORD
from .._patching import shared, surrounded
from .._probes import outside_caller
from ._lists import counter
from ._parts import is_stock
from ._releases import Minor
from ._tuples import TAKES_NO_TUPLES

COPIES_SINCE = 4, 38
_GENERATE_COUNTS_FROM_ZERO = not hasattr(GenerationMixin, "_get_initial_cache_position")
_PREPARE = "prepare_inputs_for_generation"

_given: ContextVar[Any] = ContextVar("given_cache", default=None)


@contextmanager
def updated_in_place(model: Any, cache: Any, release: Minor) -> Iterator[None]:
    """Keep a model from turning this cache into a new one, and from returning it as tuples."""
    is_converted = isinstance(cache, Cache) and hasattr(type(cache), "to_legacy_cache") and not TAKES_NO_TUPLES
    if release >= COPIES_SINCE or not is_converted:
        yield
        return
    with ExitStack() as patches:
        patches.callback(_given.reset, _given.set(cache))
        patches.enter_context(shared(__name__, _not_copying))
        patches.enter_context(surrounded(cache, "to_legacy_cache", partial(_as_it_is, cache)))
        if _GENERATE_COUNTS_FROM_ZERO and is_stock(getattr(model, _PREPARE, None)):
            patches.enter_context(surrounded(model, _PREPARE, partial(_after_the_cache, cache)))
        yield


def _after_the_cache(cache: Any, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Llama takes `cache_position` at its word once it has a cache object, and would feed the seen tokens again."""
    slots, mask = kwargs.get("cache_position"), kwargs.get("attention_mask")
    if slots is not None and mask is not None and kwargs.get(USUAL_KEYWORD) is cache:
        kwargs["cache_position"] = torch.arange(counter(cache), mask.shape[1], device=slots.device)
    return prepare(*args, **kwargs)


def _is_asked_by_a_model() -> bool:
    return outside_caller().startswith("transformers.models.")


def _as_it_is(cache: Any, to_tuples: Callable[[], Any]) -> Any:
    return cache if _is_asked_by_a_model() else to_tuples()


@contextmanager
def _not_copying() -> Iterator[None]:
    owner: Any = DynamicCache
    stock = vars(owner)["from_legacy_cache"]

    def from_legacy_cache(cls: type, past_key_values: Any = None, *args: Any, **kwargs: Any) -> Any:
        if past_key_values is not None and past_key_values is _given.get() and _is_asked_by_a_model():
            return past_key_values
        return stock.__get__(None, cls)(past_key_values, *args, **kwargs)

    owner.from_legacy_cache = classmethod(from_legacy_cache)
    try:
        yield
    finally:
        owner.from_legacy_cache = stock
