"""Draws weights under which attention matters, and which are the same on every release.

Releases rename and fuse a model's parameters, but all read the same checkpoints. So each weight is drawn from its
name in a checkpoint.
"""

import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import modeling_utils

from ..differential.modules import portable


def as_saved(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Name and split these tensors as `save_pretrained` would."""
    if revert := getattr(modeling_utils, "revert_weight_conversion", None):
        with suppress(Exception):  # Not every conversion can be undone. Releases may then draw other weights.
            return dict(revert(model, dict(state)))
    return state


def _weights(model: Any) -> dict[str, Tensor]:
    """The bias with which a router chooses its experts is trained too, and kept as a buffer."""
    biases = {name: value for name, value in model.named_buffers() if name.endswith("_bias") and value.ndim == 1}
    return dict(model.named_parameters()) | {name: value for name, value in biases.items() if value.is_floating_point()}


def draw_weights(model: Any, seed: int) -> None:
    weights = _weights(model)
    sizes = [weight.numel() for weight in weights.values()]
    # Saving only moves numbers about, so saving their places shows where each one goes.
    parts = torch.arange(sum(sizes)).split(sizes)
    places = {name: part.view(weight.shape) for (name, weight), part in zip(weights.items(), parts, strict=True)}
    values = torch.full((sum(sizes),), torch.nan)
    for name, place in as_saved(model, places).items():
        values[place] = _drawn(portable(name), place.shape, seed)
    for (name, weight), part in zip(weights.items(), values.split(sizes), strict=True):
        weight.copy_(_drawn(name, weight.shape, seed) if part.isnan().any() else part.view(weight.shape))


@lru_cache(maxsize=512)
def _drawn(name: str, shape: torch.Size, seed: int) -> Tensor:
    """At the usual scale of 0.02 attention is nearly uniform, and a wrong cache barely shows."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode(), seed)))
    if name.endswith(("A_log", "dt_bias")):  # A recurrent state must fade slowly enough to matter.
        return noise / 10 - 1
    if len(shape) < 2:
        return noise / 10 + name.endswith(("weight", "gamma"))
    return noise * max(shape[-1] if len(shape) == 2 else max(shape[1:]), 1) ** -0.5


def copy_weights(source: Any, target: Any) -> None:
    weights = _weights(source)
    for name, weight in _weights(target).items():
        is_shared = name in weights and weights[name].shape == weight.shape
        weight.copy_(weights[name] if is_shared else _drawn(portable(name), weight.shape, 0))
