"""A model said that it runs under FlashAttention-2 with `_supports_flash_attn_2`, which nothing reads from 5.x."""

from typing import Any

from transformers import PreTrainedModel

from .._inspection.callers import is_old_module
from .._inspection.written_for import note_repair
from .._state.mode import MODE, on_each_subclass


def _visit(cls: Any) -> None:
    own = vars(cls)
    if is_old_module(cls.__module__) and own.get("_supports_flash_attn_2") and "_supports_flash_attn" not in own:
        note_repair("flash-flag", cls)
        MODE.patch(cls, "_supports_flash_attn", True)
    for name, flag in list(own.items()) if is_old_module(cls.__module__) else ():
        if name.startswith("_supports_") and type(flag) is property:
            note_repair("backend-flags", cls)
            MODE.patch(cls, name, _Flag(flag.fget))


class _Flag(property):
    """A flag was read on the class, where a property is true. Now it is read before the parts that it asks exist."""

    def __get__(self, model: Any, cls: Any = None) -> Any:
        try:
            return super().__get__(model, cls)
        except AttributeError:
            return True


def install() -> None:
    if hasattr(PreTrainedModel, "_supports_flash_attn"):
        on_each_subclass(PreTrainedModel, _visit)
