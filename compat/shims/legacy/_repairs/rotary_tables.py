"""A rotary module used to make a table for `seq_len` tokens, in which `apply_rotary_pos_emb` looked up positions."""

import inspect
from typing import Any

import torch

from .._callers import adapter_of, caller, is_adapter
from .._mode import MODE, on_each_subclass


def _takes_positions(forward: Any) -> bool:
    parameters = inspect.signature(forward).parameters
    return list(parameters)[2:3] == ["position_ids"] and getattr(parameters.get("seq_len"), "default", None) is None


def _with_tables(forward: Any) -> Any:
    @adapter_of(forward)
    def adapted(rotary: Any, *args: Any, seq_len: Any = None, **kwargs: Any) -> Any:
        if len(args) == 2 and isinstance(args[-1], int):
            seq_len, args = args[-1], args[:-1]
        if seq_len is None or len(args) != 1 or "position_ids" in kwargs:
            return forward(rotary, *args, **kwargs)
        MODE.note_repair("rotary-seq-len", caller())
        cos, sin = forward(rotary, args[0], torch.arange(int(seq_len), device=args[0].device)[None], **kwargs)
        return cos[0], sin[0]

    return adapted


def _visit(cls: Any) -> None:
    forward = vars(cls).get("forward")
    is_stock_rotary = cls.__module__.startswith("transformers.") and cls.__name__.endswith("RotaryEmbedding")
    if is_stock_rotary and inspect.isfunction(forward) and not is_adapter(forward) and _takes_positions(forward):
        MODE.patch(cls, "forward", _with_tables(forward))


def install() -> None:
    on_each_subclass(torch.nn.Module, _visit)
