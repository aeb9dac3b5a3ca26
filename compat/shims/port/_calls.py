"""`called_as`: calls a model or one of its parts with the arguments of an old release, and gives the old result."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._errors import unsupported
from .._find import OLDEST_KEYWORD, USUAL_KEYWORD, find_cache
from .._release import MINOR
from . import _bounded
from ._forwards import module_among, running_forward, split_owners
from ._generation import MAKES_POSITIONS
from ._in_place import PREPARE, updated_in_place, with_true_positions
from ._keywords import KEYWORD, Expectation, declared_by
from ._parts import (
    ADAPTED,
    BARE_SINCE,
    REFACTORED_IN,
    is_stock,
    kind_of,
    make_new,
    pick_every_row,
    returned_a_tuple,
    wants_weights,
)
from ._releases import CACHE_POSITION_SINCE, Minor, minor_of
from ._tuples import TAKES_NO_TUPLES, call_with_tuples, from_pairs, model_behind, resized, with_tuple_if_plain

_OLD_ORDER = (
    *("attention_mask", "position_ids", OLDEST_KEYWORD, "output_attentions"),
    *("use_cache", "cache_position", "position_embeddings"),
)
_REFACTORED_ORDER = ("position_embeddings", "attention_mask", OLDEST_KEYWORD, "cache_position")
_MODEL_ORDER = ("input_ids", "attention_mask", "position_ids")
_GENERATES_OBJECTS_SINCE = 4, 47


def called_as(callee: Any, written_for: str) -> Callable[..., Any]:
    """`callee` is a module, its `forward` or its `generate`. Anything else is called as it is."""
    release = minor_of(written_for)

    def call(*args: Any, **kwargs: Any) -> Any:
        function = _function_of(callee)
        owner = callee if isinstance(callee, torch.nn.Module) else getattr(function, "__self__", None)
        name = "forward" if owner is callee else getattr(function, "__name__", "")
        if owner is not None and not kind_of(owner) and hasattr(model_behind(owner), "config"):
            if name == "generate":
                return _generate(callee, args, kwargs, release)
            return (
                _call_model(callee, function, args, kwargs, release) if name == "forward" else callee(*args, **kwargs)
            )
        module = owner if owner is not None else module_among(split_owners(args)[0])
        if name in ("forward", "__call__") and kind_of(module):
            return _call_part(callee, function, module, args, kwargs, release)
        if hasattr(function, ADAPTED) and kind_of(module):
            return _old_result(module, callee(*args, **kwargs), find_cache(args, kwargs), kwargs, release)
        return callee(*args, **kwargs)

    return call


def _function_of(callee: Any) -> Any:
    """Look through what accelerate and libraries put around a forward. A bound method stays bound."""
    function = callee.forward if isinstance(callee, torch.nn.Module) else callee
    while isinstance(function, functools.partial):
        function = getattr(function, "__wrapped__", function.func)
    return function


@functools.lru_cache(maxsize=256)
def _expectation(function: Any) -> Expectation:
    return declared_by(function, KEYWORD)


def _call_part(
    callee: Any, function: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], release: Minor
) -> Any:
    cache, shown = find_cache(args, kwargs), dict(kwargs)
    if is_stock(function):
        expects, (owners, inputs) = _expectation(getattr(function, "__func__", function)), split_owners(args)
        is_refactored = kind_of(module) == "attention" and release >= REFACTORED_IN
        kwargs.update(zip(_REFACTORED_ORDER if is_refactored else _OLD_ORDER, inputs[1:], strict=False))
        args, shown = (*owners, *inputs[:1]), dict(kwargs)
        expects.fit(kwargs)
        hidden = inputs[0] if inputs else kwargs.get("hidden_states")
        if hidden is not None and "position_embeddings" in expects.names:
            make_new(module, hidden, kwargs, running_forward.get()[1], release)
        elif hidden is not None:
            pick_every_row(module, hidden, kwargs)
        expects.drop_unknown(kwargs)
    return _old_result(module, callee(*args, **kwargs), cache, shown, release)


def _old_result(module: Any, output: Any, cache: Any, kwargs: dict[str, Any], release: Minor) -> Any:
    output = as_it_returned(module, output, cache, kwargs, release)
    must_have_weights = release < REFACTORED_IN and TAKES_NO_TUPLES and kwargs.get("output_attentions")
    if must_have_weights and (len(output) < 2 or not isinstance(output[1], Tensor)):
        raise unsupported(module, "it returns no attention weights here; call its attention module, under eager")
    return output


def as_it_returned(module: Any, output: Any, cache: Any, kwargs: dict[str, Any], release: Minor) -> Any:
    if kind_of(module) == "attention":
        if release >= REFACTORED_IN or not TAKES_NO_TUPLES or not isinstance(output, tuple):
            return output
        attended, weights, cache = resized(output, 3, cache)
        return attended, weights if wants_weights(kwargs) else None, cache
    if release >= BARE_SINCE or not returned_a_tuple(module):
        return output
    output = (output,) if isinstance(output, Tensor) else output
    lacks_cache = TAKES_NO_TUPLES and len(output) == 1 + bool(kwargs.get("output_attentions"))
    return (*output, cache) if release < REFACTORED_IN and kwargs.get("use_cache") and lacks_cache else output


def _call_model(callee: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], release: Minor) -> Any:
    slots, takes = kwargs.get("cache_position"), _expectation(getattr(function, "__func__", function))
    lacks_positions = kwargs.get("position_ids") is None and len(args) < 3
    if slots is not None and lacks_positions and MAKES_POSITIONS and not takes.wants_position:
        kwargs["position_ids"] = slots[None]  # They used to follow from it.
    if _may_overflow(find_cache(args, kwargs), release):
        _refuse_an_overflow(args, kwargs)
    if release >= REFACTORED_IN or not TAKES_NO_TUPLES or len(args) > 3:
        with updated_in_place(find_cache(args, kwargs), release):
            return callee(*args, **kwargs)
    return call_with_tuples(callee, *args, **kwargs)


def _may_overflow(cache: Any, release: Minor) -> bool:
    return MINOR != release < _bounded.SETTLED_IN and _bounded.may_have_a_limit(cache)


def _refuse_an_overflow(args: Any, kwargs: dict[str, Any], *, has_own_helper: bool | None = None) -> None:
    cache, inputs = find_cache(args, kwargs), dict(zip(_MODEL_ORDER, args, strict=False)) | kwargs
    tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
    if reason := _bounded.overflow(cache, tokens, inputs, has_own_helper=has_own_helper):
        raise unsupported(cache, f"{reason}. {_bounded.INSTEAD}")


def _watched(model: Any, cache: Any, release: Minor) -> AbstractContextManager[Any]:
    """Check each pass that `generate` makes on a cache with a maximum length."""
    if not _may_overflow(cache, release):
        return nullcontext()

    def check(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if find_cache(args, kwargs) is cache:  # Another thread may use the model too.
            _refuse_an_overflow(args, kwargs, has_own_helper=not is_stock(getattr(module, PREPARE)))

    # A wrapper, such as PEFT's, leaves `generate` to the model inside it.
    inner = next((part for part in model.modules() if isinstance(part, PreTrainedModel)), model)
    handle: AbstractContextManager[Any] = inner.register_forward_pre_hook(check, with_kwargs=True)
    return handle


def _generate(generate: Any, args: tuple[Any, ...], kwargs: dict[str, Any], release: Minor) -> Any:
    if kwargs.get("use_cache") is False and release < CACHE_POSITION_SINCE:
        kwargs.pop(USUAL_KEYWORD, None)  # 4.37 let go of it. Later releases keep it, and feed every token to it again.
    given = kwargs.get(USUAL_KEYWORD)
    is_tuple = isinstance(given, (tuple, list))
    if is_tuple and TAKES_NO_TUPLES:
        kwargs[USUAL_KEYWORD] = from_pairs(given)
    model = model_behind(generate)
    with (
        updated_in_place(given, release),
        with_true_positions(model, given, release),
        _watched(model, given, release),
    ):
        output = generate(*args, **kwargs)
    is_default = given is None and release < _GENERATES_OBJECTS_SINCE and not kwargs.get("cache_implementation")
    return with_tuple_if_plain(output) if is_tuple or is_default else output
