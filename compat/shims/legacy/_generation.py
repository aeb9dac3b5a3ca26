"""`generate`, and the helpers of it that old code replaces."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.cache_utils import DynamicCache

from .._find import KEYWORDS, find_cache
from . import _call_sites, _passes, _static
from ._callers import adapter_of, caller, is_adapter, is_old, note_caller, old_function, restore
from ._forwards import TAKES_NO_TUPLES
from ._keywords import AnyKeyword, Expectation, expectation, under_one_name
from ._methods import from_pairs
from ._mode import MODE, on_each_subclass, refusal
from ._models import adapt_attribute, prepare_model
from ._quantized import current_options

_PREPARE = "prepare_inputs_for_generation"
_HELPERS = (_PREPARE, "_prepare_cache_for_generation", "_update_model_kwargs_for_generation")
KEYWORD = "cache" if "cache" in inspect.signature(getattr(GenerationMixin, _PREPARE)).parameters else "past_key_values"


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
        return helper(*args, **kwargs)
    original = next((given for given in (*args, *kwargs.values()) if type(given) is dict), None)
    shown = None if original is None else AnyKeyword(original, KEYWORD)
    kwargs = {name: shown if given is original else given for name, given in kwargs.items()}
    if not expects.takes_any and kwargs.get("num_new_tokens") == 1 and "num_new_tokens" not in expects.names:
        del kwargs["num_new_tokens"]
    expects.drop_unknown(kwargs)
    result = helper(*(shown if given is original else given for given in args), **kwargs)
    if original is not None:
        changed = under_one_name(result if isinstance(result, dict) else shown, KEYWORD)
        # A replaced update knows nothing of the positions that generate keeps from 5.2.
        running = _passes.generation.get()
        if isinstance(result, dict) and running and running.made_positions:
            _extend_positions(changed, original.get("position_ids"))
        original.clear()
        original.update(changed)
    return original if isinstance(result, dict) else result


def _extend_positions(model_kwargs: dict[str, Any], before: Any) -> None:
    is_stale = model_kwargs.get("position_ids") is before
    if before is not None and is_stale:
        model_kwargs["position_ids"] = torch.cat([before, before[..., -1:] + 1], -1)


def _prepare(prepare: Any, old: Any, expects: Expectation, args: Any, kwargs: dict[str, Any]) -> Any:
    expects.fit(kwargs)
    if old is None:
        inputs = prepare(*args, **kwargs)
        return AnyKeyword(inputs, KEYWORD) if type(inputs) is dict and is_old(caller()) else inputs
    cache, running = find_cache((), kwargs), _passes.generation.get()
    is_own_signature = any(name in old.__code__.co_varnames[: old.__code__.co_argcount] for name in KEYWORDS)
    is_hidden = False
    if is_own_signature and running is not None and not is_old(caller()):
        _as_generate_used_to(kwargs, expects, next(given for given in args if torch.is_tensor(given)), cache, running)
        # Until 4.41 the first step had no cache, and code from then takes any cache for a processed prompt.
        is_new = type(cache) is DynamicCache and running.made_cache and not cache.get_seq_length()
        if is_hidden := is_new and not expects.wants_position:
            MODE.note("None for an empty cache", old)
            kwargs[str(expects.keyword)] = None
    expects.drop_unknown(kwargs)
    inputs = prepare(*args, **kwargs)
    if len({id(found) for name in KEYWORDS if (found := dict.get(inputs, name)) is not None}) > 1 and cache:
        raise refusal(
            "A replaced prepare_inputs_for_generation missed the cache, and made another",
            "Call kvcompat.legacy.enable() before the library patches the model.",
        )
    inputs = under_one_name(inputs, KEYWORD)
    if is_hidden and inputs.get(KEYWORD) is None:
        inputs[KEYWORD] = cache
    return AnyKeyword(inputs, KEYWORD) if is_old(caller()) else inputs


def _as_generate_used_to(
    kwargs: dict[str, Any], expects: Expectation, ids: Any, cache: Any, running: _passes.Generation
) -> None:
    """It used to pass a mask always, `cache_position`, and no positions of its own."""
    positions, mask = kwargs.get("position_ids"), kwargs.get("attention_mask")
    if positions is None or not running.made_positions:
        return
    total, new = positions.shape[-1], kwargs.get("next_sequence_length")
    if new is None:
        given = kwargs.get("cache_position")
        new = total - int(cache.get_seq_length() if cache else 0) if given is None else len(given)
    kwargs["position_ids"] = positions[..., -new:]
    if mask is None:
        kwargs["attention_mask"] = ids.new_ones(len(ids), total)
    if expects.wants_position and kwargs.get("cache_position") is None:
        kwargs["cache_position"] = torch.arange(total - new, total, device=ids.device)


def _adapt_class(cls: Any) -> None:
    for name in _HELPERS:
        helper = vars(cls).get(name)
        if inspect.isfunction(helper) and not is_adapter(helper) and (name == _PREPARE or old_function(helper)):
            MODE.patch(cls, name, _adapt_helper(helper, name))


def adapt_helpers(model: Any) -> None:
    if isinstance(model, GenerationMixin):
        for base in type(model).__mro__:
            _adapt_class(base)
        for name in _HELPERS:
            adapt_attribute(model, name, functools.partial(_adapt_helper, name=name))


def _adapt_generate(generate: Callable[..., Any]) -> Any:
    @adapter_of(generate)
    def adapted(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not MODE.is_on:
            return generate(model, *args, **kwargs)
        adapt_helpers(model)
        prepare_model(model)
        if is_old(caller()):
            kwargs = _current_arguments(model, kwargs)
        _static.before_pass(kwargs.get(KEYWORD), None)
        token = _passes.generation.set(_passes.Generation(kwargs.get(KEYWORD) is None, "position_ids" not in kwargs))
        try:
            return generate(model, *args, **kwargs)
        finally:
            _passes.generation.reset(token)

    return adapted


def _current_arguments(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    kwargs = under_one_name(given, KEYWORD)
    for name in given.keys() - kwargs.keys():
        note_caller(f"the keyword {name}")
    if (
        isinstance(kwargs.get(KEYWORD), (tuple, list))
        and TAKES_NO_TUPLES
        and getattr(model, "_supports_cache_class", True)
    ):
        note_caller("a tuple as the cache")
        kwargs[KEYWORD] = from_pairs(kwargs[KEYWORD])
    if kwargs.get("cache_config") is not None:
        kwargs["cache_config"] = current_options(kwargs["cache_config"])
    return kwargs


def _extract_past(model: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """It returned the cache to 4.41, when it also took a second argument, and then the cache's name too."""
    cache = find_cache((), dict(outputs))
    is_pair = not (args or kwargs) and _call_sites.size_of_result(caller(), must_feed_back=False) is not None
    return ("past_key_values", cache) if is_pair else cache


def install() -> None:
    MODE.patch(GenerationMixin, "generate", _adapt_generate(GenerationMixin.generate))
    _adapt_class(GenerationMixin)
    on_each_subclass(GenerationMixin, _adapt_class)
    if not hasattr(GenerationMixin, "_extract_past_from_model_output") or hasattr(DynamicCache, "crop"):
        restore(GenerationMixin, _extract_past_from_model_output=_extract_past)
