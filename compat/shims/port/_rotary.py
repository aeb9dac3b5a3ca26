"""Attention used to have a rotary module, which made a table in which `apply_rotary_pos_emb` looked up positions."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._errors import unsupported
from .._probes import running_modules


def rotary(attention: Any) -> Any:
    """Give what `attention.rotary_emb` was. It takes `(x, position_ids)`, or `(x, seq_len=n)` for a table."""
    if (module := getattr(attention, "rotary_emb", None)) is None:
        if (kind := rotary_class(attention)) is None:
            raise unsupported(attention, "it has no rotary_emb, and its model has no single one")
        model = next((part for part, _ in running_modules() if isinstance(part, PreTrainedModel)), None)
        module = rotary_module(attention, kind, model)

    return _OldRotary(module) if _knows_positions(module.__class__) else module


class _OldRotary:
    def __init__(self, module: Any) -> None:
        vars(self)["_module"] = module

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, length = without_length(args, kwargs)
        return self._module(*args, **kwargs) if length is None else table(self._module, args[0], length)

    def __getattr__(self, name: str) -> Any:
        return self if name == "forward" else getattr(vars(self).get("_module"), name)


@functools.lru_cache(maxsize=64)
def _knows_positions(kind: Any) -> bool:
    """A module of the user's own keeps its own arguments."""
    forward = getattr(kind, "forward", None)
    return str(getattr(forward, "__module__", "")).startswith("transformers.") and takes_positions(forward)


def rotary_class(attention: Any) -> Any:
    """None means that the model has none, or one for each kind of layer."""
    stock = next(kind for kind in type(attention).__mro__ if kind.__module__.startswith("transformers."))
    kind: Any = vars(sys.modules[stock.__module__]).get(stock.__name__.replace("Attention", "RotaryEmbedding"))
    takes_a_kind = kind is None or "layer_type" in inspect.signature(kind.forward).parameters
    return None if takes_a_kind or hasattr(attention.config, "rope_local_base_freq") else kind


def rotary_module(attention: Any, kind: Any, model: Any) -> Any:
    """Give the running model's module, or else a new one like it."""
    if (shared := getattr(model, "rotary_emb", None)) is not None:
        return shared
    return kind(config=attention.config).to(next(attention.parameters()).device)


def takes_positions(forward: Any) -> bool:
    parameters = inspect.signature(forward).parameters
    return list(parameters)[2:3] == ["position_ids"] and getattr(parameters.get("seq_len"), "default", None) is None


def without_length(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """Take `seq_len` out of a call. It counts only where there are no positions."""
    length = kwargs.pop("seq_len", None)
    if len(args) == 2 and isinstance(args[-1], int):
        args, length = args[:-1], args[-1]
    return args, length if len(args) == 1 and "position_ids" not in kwargs else None


def table(rotate: Callable[..., Any], like: Tensor, length: Any) -> tuple[Tensor, Tensor]:
    cos, sin = rotate(like, torch.arange(int(length), device=like.device)[None])
    return cos[0], sin[0]


@functools.lru_cache(maxsize=64)
def apply_rotary(stock: Any) -> Any:
    """Wrap a model's `apply_rotary_pos_emb`, so that it looks up `position_ids` in tables, and else ignores them."""
    # With kernels installed it is a module.
    parameters = inspect.signature(stock if inspect.isroutine(stock) else stock.forward).parameters
    positions = parameters.get("position_ids")
    if list(parameters)[:4] != ["q", "k", "cos", "sin"] or (positions and positions.default is positions.empty):
        return stock

    @functools.wraps(stock, updated=())
    def apply(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *more: Any, **options: Any) -> Any:
        position_ids = options.pop("position_ids", None)
        if more and not isinstance(more[0], int):
            position_ids, more = more[0], more[1:]
        if more:
            options["unsqueeze_dim"] = more[0]
        if position_ids is not None and cos.ndim == 2 and options.get("unsqueeze_dim", 1):
            cos, sin = cos[position_ids], sin[position_ids]
        return stock(q, k, cos, sin, **options)

    return apply
