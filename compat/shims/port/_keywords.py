"""Fits the keywords of a call to a function that was written for another release."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from transformers import GenerationMixin
from transformers.cache_utils import Cache

from .._find import AMBIGUOUS_KEYWORDS, KEYWORDS, LENGTHS, model_keyword

PREPARE_ARGUMENTS = inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
KEYWORD = model_keyword(PREPARE_ARGUMENTS)  # What this release's `generate` calls the cache.

# Old code worked these out for itself, or did without them.
_DISPENSABLE = {
    *("cache_position", "position_embeddings", "logits_to_keep", "num_logits_to_keep"),
    *("is_first_iteration", "next_sequence_length", *LENGTHS),
}


class Expectation(NamedTuple):
    keyword: str | None  # Its name for the cache.
    positional: tuple[str, ...]
    names: frozenset[str]
    takes_any: bool
    wants_position: bool
    computes_scores: bool = False  # It adds a mask to scores of its own, and calls no causal kernel.
    allows_no_mask: bool = False
    looks_up_mask_rows: bool = False  # On 4.38 the mask had a row for every position.

    def fit(self, kwargs: dict[str, Any]) -> str | None:
        """Rename the cache, in place. Return the name that it had, if that was another."""
        renamed = None
        for name in KEYWORDS if self.keyword else ():
            if name in kwargs and name != self.keyword and name not in self.names and _may_be_cache(name, kwargs[name]):
                cache = kwargs.pop(name)
                if cache is not None or self.keyword not in kwargs:
                    kwargs[str(self.keyword)], renamed = cache, name
        return renamed

    def drop_unknown(self, kwargs: dict[str, Any]) -> None:
        """Leave out what it does not take, if that changes no result. Anything else stays, and raises."""
        for name in () if self.takes_any else kwargs.keys() - self.names:
            if name in _DISPENSABLE or kwargs[name] is None or (kwargs[name] is False and name.startswith("output_")):
                del kwargs[name]


def _may_be_cache(name: str, value: Any) -> bool:
    return (
        name not in AMBIGUOUS_KEYWORDS
        or value is None
        or isinstance(value, (Cache, tuple, list))
        or hasattr(value, "key_cache")
    )


def declared_by(function: Callable[..., Any], usual_keyword: str) -> Expectation:
    """Read the signature. A function that names no cache finds it in its `**kwargs`, under `usual_keyword`."""
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")
    parameters = inspect.signature(function).parameters
    positional = tuple(name for name, found in parameters.items() if found.kind <= found.POSITIONAL_OR_KEYWORD)
    keyword = next((name for name in reversed(KEYWORDS) if name in parameters), usual_keyword)
    takes_any = any(found.kind is found.VAR_KEYWORD for found in parameters.values())
    return Expectation(keyword, positional, frozenset(parameters), takes_any, "cache_position" in parameters)


def under_one_name(items: Any, keyword: str | None) -> dict[str, Any]:
    """Return a plain dictionary. A cache that old code added under another name replaces the one that was there."""
    plain = dict(items.items())
    if keyword is not None:
        Expectation(keyword, (), frozenset(), True, False).fit(plain)
    return plain
