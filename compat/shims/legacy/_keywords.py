"""The cache keyword's three names, and what a function's signature expects."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from transformers.cache_utils import Cache

from .._find import AMBIGUOUS_KEYWORDS, KEYWORDS, LENGTHS
from . import _call_sites
from ._callers import is_old, is_old_module, old_function, old_parts, old_words, words, wrapped_chain
from ._mode import MODE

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
    computes_scores: bool = (
        False  # It adds a mask to scores of its own, and calls no kernel that knows about causality.
    )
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


def _candidates(function: Any) -> Iterator[Any]:
    """List the functions that a call may end up in: those it wraps, and the old ones that it closes over."""
    for part in wrapped_chain(function):
        yield part
        for cell in part.__closure__ or () if is_old_module(part.__globals__.get("__name__")) else ():
            try:
                content = cell.cell_contents
            except ValueError:
                continue
            if isinstance(content, functools.partial) or inspect.isroutine(content):
                yield from filter(None, [old_function(content)])


def expectation(function: Any) -> Expectation:
    """Read the signature. For `*args, **kwargs` look at the names that the code uses, and at what it calls."""
    used: set[str] = set()
    parameters: Any = {}
    takes_any = True
    for part in _candidates(function):
        is_old_part = is_old_module(part.__globals__.get("__name__"))
        found = inspect.signature(part, follow_wrapped=False).parameters
        used |= words(part) & ({*KEYWORDS, "cache_position"} - AMBIGUOUS_KEYWORDS) if is_old_part else set()
        is_own = part in wrapped_chain(function)
        if found.keys() & set(KEYWORDS) or (is_own and not any(p.kind is p.VAR_POSITIONAL for p in found.values())):
            parameters, takes_any = found, any(p.kind is p.VAR_KEYWORD for p in found.values())
            break
    is_current = old_function(function) is None
    keyword = next((name for name in KEYWORDS if name in parameters), None)
    # A function that takes **kwargs and spells out one old name looks for the cache there.
    if len(spelt := used & set(KEYWORDS)) == 1 and keyword is None and not is_current:
        (keyword,) = spelt
    named = [name for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = tuple(name for name in named if parameters[name].kind is not parameters[name].KEYWORD_ONLY)
    wants_position, computes_scores = "cache_position" in {*named, *used}, _computes_scores(function)
    allows_no_mask = computes_scores and any(
        _call_sites.tests_for_none(part.__code__, "attention_mask") for part in old_parts(function)
    )
    looks_up = wants_position and any(
        _call_sites.indexes_by(part.__code__, "mask", "cache_position") for part in old_parts(function)
    )
    return Expectation(
        keyword, positional, frozenset(named), takes_any, wants_position, computes_scores, allows_no_mask, looks_up
    )


def _computes_scores(function: Any) -> bool:
    used = old_words(function)
    has_kernel = any(re.search("scaled_dot_product|flash|ATTENTION_FUNCTIONS|is_causal", word) for word in used)
    adds_mask = "softmax" in used and any(_call_sites.adds(part.__code__, "mask") for part in old_parts(function))
    return not has_kernel and (adds_mask or "eager_attention_forward" in used)


class AnyKeyword(dict[str, Any]):
    """A dictionary that holds the cache under one name, and answers to all three."""

    def __init__(self, items: Any, keyword: str | None = None) -> None:
        super().__init__(items)
        self.keyword = keyword or next((name for name in KEYWORDS if dict.__contains__(self, name)), None)

    def _real(self, name: Any) -> Any:
        if name not in KEYWORDS or self.keyword in (None, name):
            return name
        if is_old(frame := sys._getframe(2)):
            MODE.note(f"the keyword {name}", frame)
        return self.keyword

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._real(name))

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(self._real(name), value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(self._real(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._real(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._real(name), default)

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(self._real(name), *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        return super().setdefault(self._real(name), default)

    def copy(self) -> "AnyKeyword":
        return AnyKeyword(self.items(), self.keyword)


def under_one_name(items: Any, keyword: str | None) -> dict[str, Any]:
    """Return a plain dictionary. A cache that old code added under another name replaces the one that was there."""
    plain = dict(items.items())
    if keyword is not None:
        Expectation(keyword, (), frozenset(), True, False).fit(plain)
    return plain
