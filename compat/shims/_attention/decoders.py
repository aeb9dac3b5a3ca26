"""Finds a model's decoders, and what RoPE returns inside the layers that do not use the attention interface."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from .._errors import unsupported
from .._find import MODEL_KEYWORDS
from .._patching import overridden
from .._probes import by_name, parameters_of

# The suite tests these on every release, so they need no probe. Without the attention interface they are the only
# ones: others rotate part of each head, cap their scores or add sinks, which would go unnoticed.
FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3")
_MODULES = {f"transformers.models.{family}.modeling_{family}" for family in FAMILIES}


class Rotation(NamedTuple):
    """One call of `apply_rotary_pos_emb`. The queries and keys that went in are left out, to free their memory."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


rotations_of_pass: ContextVar[list[Rotation] | None] = ContextVar("rotated", default=None)


def home_module(part: object) -> ModuleType | None:
    """Return the modeling file of a known family that defines the class of `part`, or one of its ancestors."""
    return next((sys.modules[base.__module__] for base in type(part).__mro__ if base.__module__ in _MODULES), None)


def find_decoders(model: object) -> list[Any]:
    """List the parts that run a stack of layers on a cache."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a transformers model, not {type(model).__name__}")
    takers = [part for part in model.modules() if _takes_a_cache(part) or is_of_known_family(part)]
    takers = [part for part in takers if getattr(part, "is_decoder", True) is not False]  # T5's encoder.
    return [part for part in takers if not any(child in takers for child in part.modules() if child is not part)]


def is_of_known_family(decoder: Any) -> bool:
    if "layers" not in decoder._modules or "norm" not in decoder._modules or not home_module(decoder):
        return False
    return all(home_module(getattr(layer, "self_attn", None)) for layer in decoder.layers)


def _takes_a_cache(part: Any) -> bool:
    return isinstance(part, PreTrainedModel) and any(
        name in MODEL_KEYWORDS for name in parameters_of(type(part).forward)
    )


def all_by_name(part: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name the arguments, to call `part` with them. It raises as the call itself would."""
    if args:
        inspect.signature(type(part).forward).bind_partial(part, *args, **kwargs)
    return by_name(part, args, kwargs)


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

    @functools.wraps(rotate, updated=())
    def watched(*args: Any, **kwargs: Any) -> Any:
        pair = rotate(*args, **kwargs)
        # Two are enough to show that there was more than one. A policy may run a whole other model.
        if (found := rotations_of_pass.get()) is not None and len(found) < 2:
            found.append(Rotation(rotate, (None, None, *args[2:]), kwargs, pair))
        return pair

    with overridden(module, "apply_rotary_pos_emb", watched):
        yield


def call_with_rotation(attention: Any, forward: Callable[..., Any], inputs: dict[str, Any]) -> tuple[Any, Rotation]:
    """Return the layer's output, and the call that gave its new queries and keys."""
    found: list[Rotation] = []
    output = _rotating_into(found, forward, **inputs)
    if len(found) != 1:
        raise unsupported(attention, "its forward does not call its module's apply_rotary_pos_emb exactly once")
    return output, found[0]


def _rotating_into(found: list[Rotation], forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = rotations_of_pass.set(found)
    try:
        return forward(*args, **kwargs)
    finally:
        rotations_of_pass.reset(token)


class _RotatedError(Exception):
    """Ends a layer's forward as soon as it has its queries and keys."""


class _Stopping(list[Rotation]):
    def append(self, rotation: Rotation) -> None:
        raise _RotatedError(rotation)


def rotation_only(attention: Any, forward: Callable[..., Any], inputs: dict[str, Any]) -> Rotation:
    """Run the layer up to RoPE, without running its attention or changing its cache."""
    try:
        _rotating_into(_Stopping(), forward, **inputs)
    except _RotatedError as rotated:
        rotation: Rotation = rotated.args[0]
        return rotation
    raise unsupported(attention, "its forward does not call its module's apply_rotary_pos_emb")
