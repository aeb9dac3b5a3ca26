"""A rotary module used to make a table for `seq_len` tokens, in which `apply_rotary_pos_emb` looked up positions."""

import functools
import inspect
from typing import Any

import torch

from ...port._rotary import table, takes_positions, without_length
from .._inspection.callers import adapter_of, caller, is_adapter
from .._state.mode import MODE, on_each_subclass


def _with_tables(forward: Any) -> Any:
    @adapter_of(forward)
    def adapted(rotary: Any, *args: Any, **kwargs: Any) -> Any:
        args, length = without_length(args, kwargs)
        if length is None:
            return forward(rotary, *args, **kwargs)
        MODE.note_repair("rotary-seq-len", caller())
        return table(functools.partial(forward, rotary, **kwargs), args[0], length)

    return adapted


def _visit(cls: Any) -> None:
    forward = vars(cls).get("forward")
    is_stock_rotary = cls.__module__.startswith("transformers.") and cls.__name__.endswith("RotaryEmbedding")
    if is_stock_rotary and inspect.isfunction(forward) and not is_adapter(forward) and takes_positions(forward):
        MODE.patch(cls, "forward", _with_tables(forward))


def install() -> None:
    on_each_subclass(torch.nn.Module, _visit)
