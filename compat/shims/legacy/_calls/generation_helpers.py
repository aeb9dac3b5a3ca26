"""The helpers of `generate`, where old code replaces them or calls them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicCache

from ..._find import KEYWORDS, MODEL_KEYWORDS, USUAL_KEYWORD, find_cache
from ...port._cache_methods import pairs
from ...port._generation import (
    ANY_KEYWORD,
    MAKES_A_CACHE_SINCE,
    MAKES_POSITIONS,
    as_generate_used_to,
    cache_for_the_model,
)
from ...port._keywords import KEYWORD, PREPARE_ARGUMENTS, Expectation, under_one_name
from ...port._refusals import refusal
from .._call_repairs import own_outputs, own_positions
from .._inspection import call_sites
from .._inspection.age import Age, age
from .._inspection.callers import adapter_of, caller, is_adapter, is_old, old_function, old_words
from .._inspection.keywords import AnyKeyword, expectation
from .._inspection.restoring import restore
from .._inspection.written_for import written_for
from .._state import passes
from .._state.mode import MODE, on_each_subclass
from .models import adapt_attribute

_PREPARE = "prepare_inputs_for_generation"
_PREPARE_CACHE = "_prepare_cache_for_generation"
_HELPERS = (_PREPARE, _PREPARE_CACHE, "_update_model_kwargs_for_generation")
# From 5.3 the helpers slice by a length and let `cache_position` grow, and from 5.4 they know nothing of it.
# https://github.com/huggingface/transformers/pull/44130
_SLICES_BY_LENGTH = "next_sequence_length" in PREPARE_ARGUMENTS
_KNOWS_POSITIONS = "cache_position" in PREPARE_ARGUMENTS


def _adapt_helper(helper: Callable[..., Any], name: str) -> Any:
    old = old_function(helper)

    @adapter_of(helper)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        if not MODE.is_on:
            return helper(*args, **kwargs)
        expects = known()
        if name == _PREPARE:
            return _prepare(helper, old, expects, args, kwargs)
        return _share_model_kwargs(helper, old, expects, args, kwargs)

    known = functools.cache(lambda: expectation(helper))
    return adapted


def _share_model_kwargs(helper: Any, old: Any, expects: Expectation, args: Any, kwargs: dict[str, Any]) -> Any:
    """These helpers change `model_kwargs` in place, where the cache's key is `cache` from 5.24."""
    if old is None:
        result = helper(*args, **kwargs)
        if isinstance(result, dict):
            own_outputs.pass_cache_on(
                args[1] if len(args) > 1 else kwargs["outputs"], result, old_function(args[0].forward)
            )
        return _as_update_used_to(result, kwargs) if isinstance(result, dict) and is_old(caller()) else result
    original = next((given for given in (*args, *kwargs.values()) if type(given) in (dict, AnyKeyword)), None)
    shown = None if original is None else AnyKeyword(original, KEYWORD)
    # From 5.4 generate keeps no positions of the cache, which a replaced update moves on.
    running = passes.generation.get()
    is_supplied = shown is not None and running is not None and expects.wants_position and "cache_position" not in shown
    if shown is not None and running is not None and is_supplied and running.last_positions is not None:
        shown["cache_position"] = running.last_positions()
    kwargs = {name: shown if given is original else given for name, given in kwargs.items()}
    if not expects.takes_any and kwargs.get("num_new_tokens") == 1 and "num_new_tokens" not in expects.names:
        del kwargs["num_new_tokens"]
    expects.drop_unknown(kwargs)
    result = helper(*(shown if given is original else given for given in args), **kwargs)
    if original is not None:
        changed = under_one_name(result if isinstance(result, dict) else shown, KEYWORD)
        # A replaced update knows nothing of the positions that generate keeps from 5.2.
        # https://github.com/huggingface/transformers/pull/43734
        if is_supplied:
            changed.pop("cache_position", None)
        if isinstance(result, dict) and running and running.made_positions:
            _extend_positions(changed, original.get("position_ids"))
        original.clear()
        original.update(changed)
    return original if isinstance(result, dict) else result


def _as_update_used_to(model_kwargs: dict[str, Any], options: dict[str, Any]) -> AnyKeyword:
    if _SLICES_BY_LENGTH and (positions := model_kwargs.get("cache_position")) is not None:
        model_kwargs["cache_position"] = positions[-1:] + (0 if _KNOWS_POSITIONS else options.get("num_new_tokens", 1))
    return AnyKeyword(under_one_name(model_kwargs, KEYWORD), KEYWORD)


def _as_prepare_used_to(args: Any, kwargs: dict[str, Any]) -> None:
    """It used to leave out the cached tokens, and to work out positions from the mask."""
    ids, mask = next(filter(torch.is_tensor, (*args, kwargs.get("input_ids"))), None), kwargs.get("attention_mask")
    cache, positions = find_cache(args, kwargs), kwargs.get("cache_position")
    if ids is None or "next_sequence_length" in kwargs:
        return
    past = int(cache.get_seq_length()) if isinstance(cache, Cache) else 0
    total = ids.shape[1] if mask is None else max(ids.shape[1], mask.shape[-1])
    new = total - past if positions is None else len(positions)
    kwargs["next_sequence_length"] = new if past and new > 0 else None
    if mask is not None and mask.ndim == 2 and kwargs.get("position_ids") is None:
        kwargs["position_ids"] = (mask.long().cumsum(-1) - 1).clamp(min=0)


def _extend_positions(model_kwargs: dict[str, Any], before: Any) -> None:
    is_stale = model_kwargs.get("position_ids") is before
    if before is not None and is_stale:
        model_kwargs["position_ids"] = torch.cat([before, before[..., -1:] + 1], -1)


def _prepare(prepare: Any, old: Any, expects: Expectation, args: Any, kwargs: dict[str, Any]) -> Any:
    expects.fit(kwargs)
    if old is None and not is_old(caller()):
        _check_has_cache(kwargs)
        return prepare(*args, **kwargs)
    if old is None:
        if _SLICES_BY_LENGTH:
            _as_prepare_used_to(args, kwargs)
        return AnyKeyword(prepare(*args, **kwargs), KEYWORD)
    cache, running = find_cache((), kwargs), passes.generation.get()
    is_own_signature = any(name in old.__code__.co_varnames[: old.__code__.co_argcount] for name in ANY_KEYWORD)
    is_hidden, as_tuples = False, None
    if is_own_signature and running is not None and not is_old(caller()):
        ids = next(filter(torch.is_tensor, (*args, kwargs.get("input_ids"))))
        running.tokens = as_generate_used_to(kwargs, expects, running.model, ids, running.tokens)
        if MAKES_POSITIONS:
            own_positions.withhold(kwargs, old, running)
        # Until 4.41 the first step had no cache, and code from then takes any cache for a processed prompt.
        # https://github.com/huggingface/transformers/pull/30536
        is_new = type(cache) is DynamicCache and running.made_cache and not cache.get_seq_length()
        written = age(old, MAKES_A_CACHE_SINCE)
        if is_hidden := is_new and (written is Age.OLD or not expects.wants_position):
            MODE.note("None for an empty cache", old)
            kwargs[str(expects.keyword)] = None
        elif running.made_cache and _had_tuples(old, written, expects, running.model, cache):
            MODE.note("a tuple as the cache", old)
            kwargs[str(expects.keyword)] = as_tuples = tuple(pairs(cache))
    expects.drop_unknown(kwargs)
    inputs = prepare(*args, **kwargs)
    if len({id(found) for name in KEYWORDS if (found := dict.get(inputs, name)) is not None}) > 1 and cache:
        raise refusal(
            "A replaced prepare_inputs_for_generation missed the cache, and made another",
            "Call kvcompat.legacy.enable() before the library patches the model.",
        )
    inputs = under_one_name(inputs, KEYWORD)
    if as_tuples is not None and inputs.get(KEYWORD) is not None:
        inputs[KEYWORD] = cache_for_the_model(inputs[KEYWORD], as_tuples, cache)
    elif is_hidden and not written_for(type(running and running.model)).runs_only_on_tuples:
        inputs[KEYWORD] = cache if inputs.get(KEYWORD) is None else inputs[KEYWORD]
    return AnyKeyword(inputs, KEYWORD) if is_old(caller()) else inputs


def _had_tuples(helper: Any, written: Age, expects: Expectation, model: Any, cache: Any) -> bool:
    """A helper from before 4.42 has a branch for each form, and `generate` only ever took it down that for tuples."""
    is_from_then = written is Age.OLD or (written is Age.UNKNOWN and not expects.wants_position)
    is_plain = type(cache) is DynamicCache and not any(getattr(cache, "is_sliding", ()))
    has_both = {"isinstance", "Cache"} <= old_words(helper)
    return (
        is_from_then
        and is_plain
        and has_both
        and not written_for(type(model)).is_foreign
        and bool(cache.get_seq_length())
    )


def _check_has_cache(kwargs: dict[str, Any]) -> None:
    """The stock helper leaves out the tokens of earlier steps, whether or not anything holds them."""
    if (running := passes.generation.get()) is None or not running.has_no_cache:
        return
    if running.tokens and all(kwargs.get(name) is None for name in ANY_KEYWORD):
        raise refusal(f"{type(running.model).__name__} returned no cache", "Call generate with use_cache=False.")
    running.tokens = 1


def has_old_helper(model: Any) -> bool:
    return old_function(getattr(model, _PREPARE, None)) is not None


def _adapt_class(cls: Any) -> None:
    for name in _HELPERS:
        helper = vars(cls).get(name)
        if inspect.isfunction(helper) and not is_adapter(helper) and (name != _PREPARE_CACHE or old_function(helper)):
            MODE.patch(cls, name, _adapt_helper(helper, name))


def adapt_helpers(model: Any) -> None:
    if isinstance(model, GenerationMixin):
        for base in type(model).__mro__:
            _adapt_class(base)
        for name in _HELPERS:
            adapt_attribute(model, name, functools.partial(_adapt_helper, name=name))


def _extract_past(model: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """It returned the cache to 4.41, when it also took a second argument, and then the cache's name too."""
    cache = next((found for name in MODEL_KEYWORDS if (found := dict.get(outputs, name)) is not None), None)
    is_pair = not (args or kwargs) and call_sites.size_of_result(caller()) == 2
    return (USUAL_KEYWORD, cache) if is_pair else cache


def _initial_cache_position(model: Any, sequence: Any, *rest: Any) -> Any:
    """It took the tokens to 4.51, and then their number and a device."""
    model_kwargs, cache = rest[-1], find_cache((), rest[-1])
    total, device = (sequence, rest[0]) if isinstance(sequence, int) else (sequence.shape[1], sequence.device)
    past = int(cache.get_seq_length()) if isinstance(cache, Cache) else cache[0][0].shape[2] if cache else 0
    model_kwargs["cache_position"] = torch.arange(past, total, device=device)
    return model_kwargs


def _reorder_tuples(past_key_values: Any, beam_idx: Any) -> Any:
    layers = pairs(past_key_values) if isinstance(past_key_values, Cache) else past_key_values
    return tuple(tuple(state.index_select(0, beam_idx.to(state.device)) for state in layer) for layer in layers)


def install() -> None:
    _adapt_class(GenerationMixin)
    on_each_subclass(GenerationMixin, _adapt_class)
    if hasattr(DynamicCache, "crop"):
        restore(GenerationMixin, _extract_past_from_model_output=_extract_past)
    if _SLICES_BY_LENGTH and not _KNOWS_POSITIONS:
        restore(GenerationMixin, _get_initial_cache_position=_initial_cache_position)
    if not hasattr(GenerationMixin, "_reorder_cache"):
        restore(GenerationMixin, _reorder_cache=staticmethod(_reorder_tuples))
