"""The cache keyword's three names, and what a function's signature expects."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..._find import AMBIGUOUS_KEYWORDS, KEYWORDS
from ...port._keywords import Expectation
from .._state.mode import MODE
from . import call_sites
from .callers import is_old, is_old_module, old_function, old_parts, old_words, words, wrapped_chain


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
        call_sites.tests_for_none(part.__code__, "attention_mask") for part in old_parts(function)
    )
    looks_up = wants_position and any(
        call_sites.indexes_by(part.__code__, "mask", "cache_position") for part in old_parts(function)
    )
    return Expectation(
        keyword, positional, frozenset(named), takes_any, wants_position, computes_scores, allows_no_mask, looks_up
    )


def _computes_scores(function: Any) -> bool:
    used = old_words(function)
    has_kernel = any(re.search("scaled_dot_product|flash|ATTENTION_FUNCTIONS|is_causal", word) for word in used)
    adds_mask = "softmax" in used and any(call_sites.adds(part.__code__, "mask") for part in old_parts(function))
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
