"""Until 4.52 a model that uses sdpa turned to eager attention for a call that asked for the attention weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from transformers import PretrainedConfig

from .._inspection.callers import caller
from .._state.mode import MODE

_BACKEND = "_attn_implementation_internal"
# Other threads share the configuration, and may have left out a mask that only sdpa can do without.
_is_eager: ContextVar[bool] = ContextVar("legacy_attention_is_eager", default=False)


def are_wanted(model: Any, inputs: dict[str, Any]) -> bool:
    return bool(inputs.get("output_attentions")) and vars(model.config).get(_BACKEND) == "sdpa"


class _Backend(property):
    def __get__(self, config: Any, cls: Any = None) -> Any:
        found = super().__get__(config, cls)
        return "eager" if found == "sdpa" and not torch.compiler.is_compiling() and _is_eager.get() else found


@contextmanager
def computed_eagerly() -> Iterator[None]:
    MODE.note_repair("sdpa-attentions", caller())
    if not isinstance(stock := vars(PretrainedConfig)["_attn_implementation"], _Backend):
        MODE.patch(PretrainedConfig, "_attn_implementation", _Backend(stock.fget, stock.fset))
    token = _is_eager.set(True)
    try:
        yield
    finally:
        _is_eager.reset(token)
