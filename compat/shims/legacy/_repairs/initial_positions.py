"""From 4.52 `_get_initial_cache_position` is given a length and a device. An older override takes the tokens."""

import inspect
from typing import Any

import torch
from transformers import GenerationMixin, PreTrainedModel

from .._inspection.callers import adapter_of, is_adapter, old_function
from .._state.mode import MODE, on_each_subclass

_NAME = "_get_initial_cache_position"


def _visit(cls: Any) -> None:
    own = vars(cls).get(_NAME)
    if not old_function(own) or is_adapter(own) or len(inspect.signature(own).parameters) != 3:
        return

    @adapter_of(own)
    def adapted(model: Any, *args: Any) -> Any:
        if len(args) == 2:
            return own(model, *args)
        MODE.note_repair("initial-positions", own)
        length, device, model_kwargs = args
        return own(model, torch.zeros(1, length, dtype=torch.long, device=device), model_kwargs)

    MODE.patch(cls, _NAME, adapted)


def install() -> None:
    if _NAME in vars(GenerationMixin):
        on_each_subclass(PreTrainedModel, _visit)
