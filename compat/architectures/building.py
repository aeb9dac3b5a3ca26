"""Builds a tiny model of an architecture, with weights under which attention matters."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import module as modules
from transformers import GenerationConfig

from .catalog import Architecture
from .shrinking import PAD, START

MAX_PARAMETERS = 20_000_000


def build(architecture: Architecture, settings: dict[str, Any], device: str, attention: str | None = None) -> Any:
    config = architecture.config_class(**copy.deepcopy(settings))
    options = {"attn_implementation": attention} if attention else {}
    with _size_limited(), _unset_as_nan():
        model = architecture.model_class._from_config(config, **options)
    for weight in model.parameters():  # Code from the Hub may leave its norms for a checkpoint to fill.
        weight.data.masked_fill_(weight.isnan(), 1.0)
    return ready_for_checks(model, device)


def ready_for_checks(model: Any, device: str) -> Any:
    # The defaults may force or forbid tokens. The kind of cache that they ask for is the model's own, and stays.
    own_cache = getattr(getattr(model, "generation_config", None), "cache_implementation", None)
    model.generation_config = GenerationConfig(pad_token_id=PAD, bos_token_id=START, decoder_start_token_id=START)
    model.generation_config.cache_implementation = own_cache
    return model.float().eval().requires_grad_(False).to(device)


def draw_weights(model: Any, seed: int) -> None:
    """At the usual scale of 0.02 attention is nearly uniform, and a wrong cache barely shows."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        if weight.ndim >= 2 and "A_log" not in name:
            inputs = weight.shape[-1] if weight.ndim == 2 else max(weight.shape[1:])
            weight.copy_(torch.randn(weight.shape, generator=generator) * max(inputs, 1) ** -0.5)


@contextmanager
def _unset_as_nan() -> Iterator[None]:
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def _size_limited() -> Iterator[None]:
    """A parameter is registered before its memory is touched, so a model that did not shrink costs nothing."""
    sizes: dict[int, int] = {}

    def count(owner: Any, name: str, parameter: Any) -> None:
        sizes[hash((id(owner), name))] = 0 if parameter is None else parameter.numel()
        if sum(sizes.values()) > MAX_PARAMETERS:
            raise MemoryError(f"{type(owner).__name__}.{name} takes it past {MAX_PARAMETERS:,} parameters")

    torch.manual_seed(0)
    with modules.register_module_parameter_registration_hook(count):
        yield
