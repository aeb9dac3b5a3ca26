"""Gives a torch hook the keywords and the result that it was written for."""

from collections.abc import Callable
from typing import Any

from .._find import KEYWORDS, USUAL_KEYWORD, find_cache
from .._probes import running_modules
from ._calls import as_it_returned
from ._keywords import Expectation, under_one_name
from ._parts import cache_keyword_of, kind_of, make_new, make_old
from ._releases import Minor, minor_of, named_like
from ._tuples import as_the_layer_returns


def hook(function: Callable[..., Any], written_for: str) -> Callable[..., Any]:
    """Wrap a forward hook or a forward pre-hook, with or without `with_kwargs`."""
    release = minor_of(written_for)

    @named_like(function)
    def adapted(module: Any, args: tuple[Any, ...], *rest: Any) -> Any:
        has_kwargs = bool(rest) and type(rest[0]) is dict
        shown = [_old_keywords(module, args, rest[0], release)] if has_kwargs else []
        if len(rest) > has_kwargs:
            given = shown[0] if shown else next(iter(running_modules()))[1] if kind_of(module) else {}
            output = as_it_returned(module, rest[-1], find_cache(args, given), given, release)
            result = function(module, args, *shown, output)
            return result if output is rest[-1] else as_the_layer_returns(result, rest[-1])
        if not shown:
            return function(module, args)
        before = dict(shown[0])
        args, after = function(module, args, shown[0]) or (args, shown[0])
        return args, _new_keywords(module, args, rest[0], before, after, release)

    return adapted


def _old_keywords(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], release: Minor) -> dict[str, Any]:
    if not kind_of(module):
        return under_one_name(kwargs, USUAL_KEYWORD)
    shown = under_one_name(kwargs, keyword := cache_keyword_of(release))
    if len(args) <= 1 and "attention_mask" in kwargs:
        expects = Expectation(keyword, (), frozenset(), takes_any=True, wants_position=False)
        make_old(module, args[0] if args else kwargs["hidden_states"], shown, expects, release)
    return shown


def _new_keywords(
    module: Any,
    args: tuple[Any, ...],
    given: dict[str, Any],
    before: dict[str, Any],
    after: dict[str, Any],
    release: Minor,
) -> dict[str, Any]:
    """What the hook has left alone goes on as the release passed it."""
    kwargs = under_one_name(after, next((name for name in KEYWORDS if name in given), None))
    for name in ("attention_mask", "cache_position"):
        if kwargs.get(name) is before.get(name):
            kwargs.pop(name, None)
            kwargs |= {name: given[name]} if name in given else {}
    if kind_of(module) and len(args) <= 1 and "position_embeddings" in given:
        make_new(module, args[0] if args else kwargs["hidden_states"], kwargs, given, release)
    return kwargs
