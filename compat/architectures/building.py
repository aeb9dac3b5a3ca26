"""Builds a tiny model of an architecture."""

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
    config = architecture.configured(settings)
    options = {"attn_implementation": attention} if attention else {}
    with _size_limited(), _unset_as_nan():
        model = architecture.model_class._from_config(config, **options)
    for weight in model.parameters():  # Code from the Hub may leave its norms for a checkpoint to fill.
        weight.data.masked_fill_(weight.isnan(), 1.0)
    return ready_for_checks(model, device)


def raises_unshrunk(architecture: Architecture, error: Exception) -> bool:
    """Tell whether the model, at its real size, fails to be built in the same way."""
    try:
        with torch.device("meta"):
            architecture.model_class._from_config(architecture.configured(architecture.settings))
    except Exception as other:
        return repr(other) == repr(error) and not isinstance(error, ImportError)
    return False


def from_pretrained(model_class: Any, checkpoint: Any, config: Any, attention: str | None) -> Any:
    options = {}
    if attention:  # Up to 4.39 the keyword is ignored beside a configuration.
        config._attn_implementation = options["attn_implementation"] = attention
    with torch.inference_mode(False), torch.no_grad(), _unset_as_nan():
        return model_class.from_pretrained(checkpoint, config=config, **options)


def ready_for_checks(model: Any, device: str) -> Any:
    # The defaults may force or forbid tokens. The kind of cache that they ask for is the model's own, and stays.
    own_cache = getattr(getattr(model, "generation_config", None), "cache_implementation", None)
    model.generation_config = GenerationConfig(pad_token_id=PAD, bos_token_id=START, decoder_start_token_id=START)
    model.generation_config.cache_implementation = own_cache
    return torch.nn.Module.to(model, device, torch.float32).eval().requires_grad_(False)


@contextmanager
def _unset_as_nan() -> Iterator[None]:
    """Memory that nothing fills would hold what was there before, which may even be the right values."""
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
