"""From 5.0 `ROPE_INIT_FUNCTIONS` has no "default". In the real table one would override each stock model's own."""

import functools
import inspect
from collections import ChainMap
from typing import Any

import torch
from transformers import PretrainedConfig

from .._imports.names import serve_changed
from .rope_settings import bring_up_to_date

_HAS_PARAMETERS = hasattr(PretrainedConfig, "standardize_rope_params")


def _plain(config: Any, device: Any = None, seq_len: Any = None, **unused: Any) -> tuple[torch.Tensor, float]:
    settings = {**(getattr(config, "rope_parameters", None) or {}), **vars(config)}
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    size = int(head * (settings.get("partial_rotary_factor") or 1.0))
    return 1.0 / settings["rope_theta"] ** (torch.arange(0, size, 2, device=device).float() / size), 1.0


def _config_of(rope_type: str, dim: int, base: float, **others: Any) -> Any:
    """From 4.43 to 4.47 a rotary module could be given sizes in place of a configuration."""
    config, longest = PretrainedConfig(), others.get("max_position_embeddings")
    vars(config).update(head_dim=dim, hidden_size=dim, num_attention_heads=1, max_position_embeddings=longest)
    vars(config).update(rope_theta=base, rope_scaling={"rope_type": rope_type, "factor": others.get("factor")})
    return config


def _compute(stock: Any, config: Any = None, *args: Any, **kwargs: Any) -> Any:
    if config is None:
        config, kwargs = _config_of(**kwargs), {"seq_len": kwargs.get("seq_len")}
    if _HAS_PARAMETERS:
        bring_up_to_date(config)
    return stock(config, *args, **kwargs)


class _RopeTable(ChainMap[str, Any]):
    """What is written to it reaches the real table. Code that has a default of its own keeps that."""

    def __contains__(self, rope_type: object) -> bool:
        return rope_type in self.maps[0]

    def get(self, rope_type: str, default: Any = None) -> Any:
        return self[rope_type] if rope_type in self or (rope_type == "default" and default is None) else default

    def __getitem__(self, rope_type: str) -> Any:
        found = super().__getitem__(rope_type)
        is_stock = getattr(found, "__module__", "").startswith("transformers.") or found is _plain
        return functools.partial(_compute, found) if is_stock else found


def _old_table(stock: Any) -> Any:
    takes_sizes = "rope_kwargs" in inspect.signature(stock["linear"]).parameters
    return stock if takes_sizes else _RopeTable(stock, {"default": _plain})


def install() -> None:
    serve_changed("ROPE_INIT_FUNCTIONS", "rope-default", _old_table)
