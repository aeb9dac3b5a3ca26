"""An encoder or a decoder that old code builds itself took the shared embedding, and knew its cache by its inputs."""

import inspect
from typing import Any

import torch
from transformers import PreTrainedModel, cache_utils

from .._inspection.callers import adapter_of, caller, is_adapter, is_old
from .._state.mode import MODE, on_each_subclass

_EMBEDDING = "embed_tokens"


def cache_for_cross_attention(model: Any, inputs: dict[str, Any]) -> Any:
    """A decoder now makes a cache with two halves only if its configuration says that there is an encoder."""
    config = model.config
    is_alone = getattr(config, "is_decoder", False) and not config.is_encoder_decoder
    if not is_alone or inputs.get("encoder_hidden_states") is None or not hasattr(cache_utils, "CacheLayerMixin"):
        return None
    wants_cache = config.use_cache if inputs.get("use_cache") is None else inputs["use_cache"]
    if not wants_cache or not is_old(caller()):
        return None
    MODE.note_repair("built-halves", caller())
    return cache_utils.EncoderDecoderCache(cache_utils.DynamicCache(), cache_utils.DynamicCache())


def _visit(cls: Any) -> None:
    stock = vars(cls).get("__init__")
    if not cls.__module__.startswith("transformers.models.") or not inspect.isfunction(stock) or is_adapter(stock):
        return
    code = inspect.unwrap(stock).__code__
    if code.co_argcount != 2 or code.co_flags & inspect.CO_VARKEYWORDS or _EMBEDDING not in code.co_names:
        return

    @adapter_of(stock)
    def construct(model: Any, *args: Any, **kwargs: Any) -> None:
        is_given = (len(args) == 2 or _EMBEDDING in kwargs) and is_old(caller())
        shared = kwargs.pop(_EMBEDDING, args[-1] if args else None) if is_given else None
        stock(model, *(args[:1] if is_given else args), **kwargs)
        if isinstance(shared, torch.nn.Module):
            MODE.note_repair("built-halves", caller())
            if type(model.embed_tokens) is torch.nn.Embedding:
                model.embed_tokens = shared
            else:  # Its own module has a scale.
                model.embed_tokens.weight = shared.weight

    MODE.patch(cls, "__init__", construct)


def install() -> None:
    on_each_subclass(PreTrainedModel, _visit)
