"""On 4.37 a model updates the cache object that it is given. From 4.38 to 4.40 Llama works on a copy instead."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicCache

from .._find import USUAL_KEYWORD
from .._patching import shared, surrounded
from .._probes import outside_caller
from .._release import MINOR
from ._lists import counter
from ._parts import is_stock
from ._releases import CACHE_POSITION_SINCE, Minor
from ._tuples import TAKES_NO_TUPLES

_GENERATE_COUNTS_FROM_ZERO = not TAKES_NO_TUPLES and not hasattr(GenerationMixin, "_get_initial_cache_position")
PREPARE = "prepare_inputs_for_generation"

_given: ContextVar[Any] = ContextVar("given_cache", default=None)


def _would_be_copied(cache: Any, release: Minor) -> bool:
    is_converted = isinstance(cache, Cache) and hasattr(type(cache), "to_legacy_cache") and not TAKES_NO_TUPLES
    return is_converted and release < CACHE_POSITION_SINCE


@contextmanager
def updated_in_place(cache: Any, release: Minor) -> Iterator[None]:
    """Keep a model from turning this cache into a new one, and from returning it as tuples."""
    with ExitStack() as patches:
        if _would_be_copied(cache, release):
            patches.callback(_given.reset, _given.set(cache))
            patches.enter_context(shared(__name__, _not_copying))
            patches.enter_context(surrounded(cache, "to_legacy_cache", partial(_as_it_is, cache)))
        yield


def with_true_positions(model: Any, cache: Any, release: Minor) -> AbstractContextManager[None]:
    """On 4.39 and 4.40 `generate` counts `cache_position` from 0 whatever the cache holds, and also without a cache."""
    if _GENERATE_COUNTS_FROM_ZERO and release < MINOR and is_stock(getattr(model, PREPARE, None)):
        return surrounded(model, PREPARE, partial(_counted_again, cache if _would_be_copied(cache, release) else None))
    return nullcontext()


def _counted_again(cache: Any, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    slots, mask, given = kwargs.get("cache_position"), kwargs.get("attention_mask"), kwargs.get(USUAL_KEYWORD)
    is_uncached = given is None and kwargs.get("use_cache") is False
    if slots is not None and mask is not None and (is_uncached or given is cache is not None):
        first = 0 if is_uncached else counter(cache)
        kwargs["cache_position"] = torch.arange(first, mask.shape[1], device=slots.device)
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

    patch: Any = classmethod(from_legacy_cache)
    owner.from_legacy_cache = patch
    try:
        yield
    finally:
        if vars(owner)["from_legacy_cache"] is patch:  # A patch on top of it is for its author to undo.
            owner.from_legacy_cache = stock
