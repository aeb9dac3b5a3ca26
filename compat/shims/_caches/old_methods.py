"""Calls a subclass's methods as 4.37 did, whatever the release passes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .._errors import unsupported
from .._probes import is_called_by_itself, running_modules
from .._storage.lineage import original_class
from .._view.history import NOTICE_EVICTIONS, check_running_call
from . import own_evictions
from .common import hybrid_window

# On 4.38-4.40 Llama swaps any cache but a StaticCache for a plain copy, and returns its to_legacy_cache().
POSES_AS_STATIC = "to_legacy_cache" in vars(getattr(cache_utils, "StaticCache", object))

_ARGUMENTS = ("key_states", "value_states", "layer_idx", "cache_kwargs")
_ADAPTED = "_kvcompat_adapted"


def is_adapted(method: object) -> bool:
    return hasattr(method, _ADAPTED)


class UpdateSignature:
    """How an `update` takes `cache_kwargs`. Models pass that to 5.3, nothing to 5.23, and then a keyword `kwargs`."""

    def __init__(self, update: Callable[..., Any], position: int) -> None:
        """`position` is where `cache_kwargs` stands among the positional parameters."""
        self._parameters, self._position = inspect.signature(update).parameters, position
        kinds = {name: found.kind for name, found in self._parameters.items()}
        self.positional = [name for name, kind in kinds.items() if kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
        self.name = self.positional[position] if len(self.positional) > position else None
        self._takes_more = inspect.Parameter.VAR_POSITIONAL in list(kinds.values())[1:]  # The first takes `self`.
        self._takes_any = inspect.Parameter.VAR_KEYWORD in kinds.values()

    def lacks(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Tell whether it has a parameter for `cache_kwargs` that this call leaves out."""
        return self.name is not None and self.name not in kwargs and len(args) <= self._position

    def by_position(self, cache_kwargs: Any, keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return what follows the fixed arguments in a call as 4.37 made it. New keywords go where they are taken."""
        keywords = dict(keywords)
        if not self._takes_any and "kwargs" not in self._parameters:
            keywords.pop("kwargs", None)
        if self.name or self._takes_more:
            return [cache_kwargs], keywords
        if self._takes_any or "cache_kwargs" in self._parameters:
            keywords["cache_kwargs"] = cache_kwargs
        return [], keywords

    def without_new_keyword(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Leave out `kwargs`, unless the method has that parameter or only passes keywords on."""
        if self.name == "kwargs" or (self.name is None and self._takes_any):
            return keywords
        return {name: value for name, value in keywords.items() if name != "kwargs"}


def adapt_update(update: Callable[..., Any]) -> Callable[..., Any]:
    signature = UpdateSignature(update, len(_ARGUMENTS))
    usual_names = dict(zip(signature.positional[1:], _ARGUMENTS, strict=False))

    @functools.wraps(update)
    def adapted(cache: Any, *args: Any, **kwargs: Any) -> Any:
        given = {usual_names.get(name, name): value for name, value in kwargs.items()}
        given.update(zip(_ARGUMENTS, args, strict=False))
        if missing := [name for name in _ARGUMENTS[:3] if name not in given]:
            raise TypeError(f"update() is missing {missing[0]}")
        keys, values, layer = (given.pop(name) for name in _ARGUMENTS[:3])
        cache_kwargs = given.pop("cache_kwargs", None) or {}
        fourth, keywords = signature.by_position(cache_kwargs, given)
        is_outermost = original_class(cache).update is adapted
        is_followed = is_outermost and _follows_evictions(cache)
        if is_followed and layer == 0:
            kind = type(cache)
            own_evictions.between_updates(cache)
            if type(cache) is not kind:
                check_running_call(cache)
        if is_outermost:
            _check_model_can_go_on(cache, keys, layer, cache_kwargs)
        before, seen = cache._seen_tokens, own_evictions.seen_by(cache, layer) if is_followed else 0
        updated = update(cache, keys, values, layer, *fourth, *args[4:], **keywords)
        # generate reads this count on 4.37-4.38, whether or not the subclass keeps it.
        new = keys.shape[-2]
        is_counted_twice = is_followed and cache._seen_tokens == before + 2 * new  # By itself, and by super().update.
        if is_outermost and layer == 0 and (cache._seen_tokens == before or is_counted_twice):
            cache._seen_tokens = before + new
        if is_followed:
            own_evictions.after_update(cache, layer, seen + new, updated)
        return updated

    setattr(adapted, _ADAPTED, True)
    return adapted


def _follows_evictions(cache: Any) -> bool:
    """Legacy mode uses these adapters too, and leaves old code its old positions."""
    return hasattr(cache, NOTICE_EVICTIONS) and not torch.compiler.is_compiling()


def _check_model_can_go_on(cache: Any, keys: Tensor, layer: int, cache_kwargs: dict[str, Any]) -> None:
    tokens = keys.shape[-2]
    if POSES_AS_STATIC and "cache_position" in cache_kwargs and tokens > 1 and cache.get_seq_length(layer):
        raise unsupported(cache, "this model may drop the causal mask for several new tokens; pass one at a time")
    # Until 4.52 Gemma 2 and its kin leave the window to a HybridCache.
    # https://github.com/huggingface/transformers/pull/37866
    if hasattr(cache_utils.Cache, "get_mask_sizes"):
        return
    window = cache_kwargs.get("sliding_window")
    if window is None and layer == 0 and _follows_evictions(cache):  # 4.48.0 and 4.48.1 do not pass it.
        window = next((hybrid_window(getattr(module, "config", None)) for module, _ in running_modules()), None)
    if window and 0 < cache.get_seq_length(layer) > window - tokens:
        raise unsupported(cache, f"beyond its window of {window} tokens this model needs its own HybridCache")


def adapt_length(get_seq_length: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_seq_length)
    def adapted(cache: Any, *args: Any, **kwargs: Any) -> Any:
        if _follows_evictions(cache) and not is_called_by_itself(cache):
            kind = type(cache)
            own_evictions.between_updates(cache)
            if type(cache) is not kind:
                return cache.get_seq_length(*args, **kwargs)
        # On 4.54-4.55 an EncoderDecoderCache also passes `cache_position`.
        return get_seq_length(cache, *args[:1], **kwargs)

    setattr(adapted, _ADAPTED, True)
    return adapted
