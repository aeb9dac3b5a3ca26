"""Finds a model's attention layers, and what RoPE returns inside them."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import torch

from .._errors import unsupported
from .._patching import overridden

# Others rotate part of each head, cap their scores or add sinks, which would go unnoticed.
FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3")
_MODULES = {f"transformers.models.{family}.modeling_{family}" for family in FAMILIES}

_rotated: ContextVar[list[Any] | None] = ContextVar("rotated", default=None)


def home_module(part: object) -> ModuleType | None:
    """Return the modeling file of a known family that defines the class of `part`, or one of its ancestors."""
    return next((sys.modules[base.__module__] for base in type(part).__mro__ if base.__module__ in _MODULES), None)


def find_decoders(model: object) -> list[Any]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a transformers model, not {type(model).__name__}")
    decoders = [part for part in model.modules() if home_module(part) and {"layers", "norm"} <= part._modules.keys()]
    if not decoders:
        raise unsupported(model, f"attention hooks know these kinds of model: {', '.join(FAMILIES)}")
    for decoder in decoders:
        for layer in decoder.layers:
            if home_module(attention := getattr(layer, "self_attn", layer)) is None:
                raise unsupported(model, f"its attention has been replaced by {type(attention).__name__}")
    return decoders


def sliding_window(config: Any) -> int | None:
    """Return the window, if any layer has one."""
    # Qwen keeps a size even where its window is switched off, or begins after the last layer.
    if config.model_type.startswith("qwen"):
        kinds = getattr(config, "layer_types", None) or ["sliding_attention"]
        if not config.use_sliding_window or "sliding_attention" not in kinds:
            return None
    return getattr(config, "sliding_window", None)


@contextmanager
def rotation_watched(module: ModuleType) -> Iterator[None]:
    """All releases and all known families call this function once in each attention layer."""
    rotate = module.apply_rotary_pos_emb

    @functools.wraps(rotate)
    def watched(*args: Any, **kwargs: Any) -> Any:
        pair = rotate(*args, **kwargs)
        if (found := _rotated.get()) is not None:
            found.append(pair)
        return pair

    with overridden(module, "apply_rotary_pos_emb", watched):
        yield


def call_with_rotation(attention: Any, forward: Callable[..., Any], inputs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return the layer's output, and its new queries and keys after RoPE."""
    found: list[Any] = []
    token = _rotated.set(found)
    try:
        output = forward(**inputs)
    finally:
        _rotated.reset(token)
    if len(found) != 1:
        raise unsupported(attention, "its forward does not call its module's apply_rotary_pos_emb exactly once")
    return output, found[0][0], found[0][1]
