"""Calls a subclass's methods as 4.37 did, whatever the release passes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers import cache_utils

from ._errors import unsupported

# On 4.38-4.40 Llama swaps any cache but a StaticCache for a plain copy, and returns its to_legacy_cache().
POSES_AS_STATIC = "to_legacy_cache" in vars(getattr(cache_utils, "StaticCache", object))

_ARGUMENTS = ("key_states", "value_states", "layer_idx", "cache_kwargs")
_ADAPTED = "_kvcompat_adapted"


def is_adapted(method: object) -> bool:
    return hasattr(method, _ADAPTED)


def adapt_update(update: Callable[..., Any]) -> Callable[..., Any]:
    parameters = list(inspect.signature(update).parameters.values())[1:]
    kinds, names = {found.kind for found in parameters}, [found.name for found in parameters]
    positional = [found.name for found in parameters if found.kind <= found.POSITIONAL_OR_KEYWORD]
    takes_four = len(positional) > 3 or inspect.Parameter.VAR_POSITIONAL in kinds
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    usual_names = dict(zip(positional, _ARGUMENTS, strict=False))

    @functools.wraps(update)
    def adapted(cache: Any, *args: Any, **kwargs: Any) -> Any:
        given = {usual_names.get(name, name): value for name, value in kwargs.items()}
        given.update(zip(_ARGUMENTS, args, strict=False))
        if missing := [name for name in _ARGUMENTS[:3] if name not in given]:
            raise TypeError(f"update() is missing {missing[0]}")
        keys, values, layer = (given.pop(name) for name in _ARGUMENTS[:3])
        # Models pass `cache_kwargs` to 5.3, nothing to 5.23, and then a keyword named `kwargs`.
        cache_kwargs = given.pop("cache_kwargs", None) or {}
        if not takes_any and "kwargs" not in names:
            given.pop("kwargs", None)
        if not takes_four and (takes_any or "cache_kwargs" in names):
            given["cache_kwargs"] = cache_kwargs
        is_outermost = type(cache).update is adapted
        if is_outermost:
            _check_model_can_go_on(cache, keys, layer, cache_kwargs)
        before = cache._seen_tokens
        updated = update(cache, keys, values, layer, *[cache_kwargs][:takes_four], *args[4:], **given)
        # generate reads this count on 4.37-4.38, whether or not the subclass keeps it.
        if is_outermost and layer == 0 and cache._seen_tokens == before:
            cache._seen_tokens += keys.shape[-2]
        return updated

    setattr(adapted, _ADAPTED, True)
    return adapted


def _check_model_can_go_on(cache: Any, keys: Tensor, layer: int, cache_kwargs: dict[str, Any]) -> None:
    tokens = keys.shape[-2]
    if POSES_AS_STATIC and "cache_position" in cache_kwargs and tokens > 1 and cache.get_seq_length(layer):
        raise unsupported(cache, "this model may drop the causal mask for several new tokens; pass one at a time")
    # Until 4.52 Gemma 2 and its kin leave the window to a HybridCache, and say so with this key.
    window = None if hasattr(cache_utils.Cache, "get_mask_sizes") else cache_kwargs.get("sliding_window")
    if window and 0 < cache.get_seq_length(layer) > window - tokens:
        raise unsupported(cache, f"beyond its window of {window} tokens this model needs its own HybridCache")


def adapt_length(get_seq_length: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_seq_length)
    def adapted(cache: Any, *args: Any, **kwargs: Any) -> Any:
        # On 4.54-4.55 an EncoderDecoderCache also passes `cache_position`.
        return get_seq_length(cache, *args[:1], **kwargs)

    setattr(adapted, _ADAPTED, True)
    return adapted
