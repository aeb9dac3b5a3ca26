"""What the running forward pass and `generate` would have told old code."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Generation:
    made_cache: bool  # The caller passed none.
    made_positions: bool
    tokens: int = 0  # The length of the sequence at the last step.
    model: Any = None
    has_old_helper: bool = False  # Old code prepares the inputs of each step.
    rolls_back: bool = False  # There is a draft model.
    has_no_cache: bool = False  # The model must make its own.
    last_positions: Callable[[], Tensor] | None = None  # Of the tokens of the latest pass.


@dataclass
class Pass:
    start: Any = 0  # The position of the first new token.
    given: Tensor | None = None  # A `cache_position` that the caller passed.
    rotation: Any = None  # The cosines and sines of the layer that is running.
    device: Any = None
    cache: Any = None
    is_stock: bool = False  # No part of the model is old code, so its layers need no adapting.
    model: Any = None
    padding: Tensor | None = None  # The model's own mask, if it has two axes.
    owes_positions: bool = False  # Its forward is stock, and used to pass `cache_position` on.


generation: ContextVar[Generation | None] = ContextVar("legacy_generation", default=None)
current: ContextVar[Pass | None] = ContextVar("legacy_pass", default=None)


def new_tokens(inputs: dict[str, Any]) -> Tensor | None:
    found = (inputs.get(name) for name in ("decoder_input_ids", "input_ids", "inputs_embeds", "hidden_states"))
    return next((tensor for tensor in found if isinstance(tensor, Tensor) and tensor.ndim > 1), None)


def begin(inputs: dict[str, Any], cache: Any, *, is_stock: bool = False) -> Pass:
    outer, tokens = current.get(), new_tokens(inputs)
    given = inputs.get("cache_position")
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    start: Any = 0
    if hasattr(cache, "get_seq_length"):
        try:
            start = cache.get_seq_length() + 0  # A static cache's count is a live tensor.
        except (ValueError, AttributeError, TypeError, IndexError):
            start = 0  # A cache with no attention layers.
    # generate went on counting after an eviction.
    if generation.get() is not None and tokens is not None and not hasattr(cache, "cross_attention_cache"):
        if isinstance(mask, Tensor) and mask.ndim == 2:
            start = mask.shape[1] - tokens.shape[1]
        elif mask is None and isinstance(positions, Tensor) and positions.ndim == 2:
            start = positions[0, 0]
    begun = Pass(
        start,
        outer.given if given is None and outer else given,
        device=getattr(tokens, "device", None),
        is_stock=is_stock,
        padding=mask if isinstance(mask, Tensor) and mask.ndim == 2 else None,
    )
    if (generating := generation.get()) is not None and outer is None and tokens is not None:
        generating.last_positions = functools.partial(cache_position, tokens.shape[1], running=begun)
    return begun


def running_cache() -> Any:
    return (current.get() or Pass()).cache


def cache_position(tokens: int, device: Any = None, running: Pass | None = None) -> Tensor:
    running = running or current.get() or Pass()
    if running.given is not None and len(running.given) == tokens:
        return running.given
    positions = torch.arange(tokens, device=device or running.device)
    return positions + torch.as_tensor(running.start, device=positions.device)


def cache_kwargs(keys: Tensor) -> dict[str, Any]:
    if (running := current.get()) is None:
        return {}
    is_pair = isinstance(running.rotation, tuple) and len(running.rotation) == 2
    rotation = dict(zip(("cos", "sin"), running.rotation, strict=True)) if is_pair else {}
    return {**rotation, "cache_position": cache_position(keys.shape[-2], keys.device)}
