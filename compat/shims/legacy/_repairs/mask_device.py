"""From 4.52 `generate` may call a model's own maker of static masks without the `device` that it used to pass."""

import inspect
from typing import Any

from transformers import PreTrainedModel

from .._inspection.callers import adapter_of, is_adapter, old_function
from .._state.mode import MODE, on_each_subclass

_NAME = "_prepare_4d_causal_attention_mask_with_cache_position"


def _visit(cls: Any) -> None:
    member = vars(cls).get(_NAME)
    if not isinstance(member, staticmethod) or not old_function(member) or is_adapter(member):
        return
    own = member.__func__
    if "device" not in inspect.signature(own).parameters:
        return

    @adapter_of(own)
    def make(*args: Any, **kwargs: Any) -> Any:
        if "device" not in kwargs and "cache_position" in kwargs and len(args) < 2:
            MODE.note_repair("mask-builder-arguments", own)
            kwargs["device"] = kwargs["cache_position"].device
        return own(*args, **kwargs)

    MODE.patch(cls, _NAME, staticmethod(make))


def install() -> None:
    on_each_subclass(PreTrainedModel, _visit)
