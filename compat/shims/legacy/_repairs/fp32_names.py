"""Late 4.x releases refuse a name in `_keep_in_fp32_modules` that belongs to no parameter."""

from typing import Any

from transformers import PreTrainedModel

from .._inspection.callers import words
from .._inspection.written_for import note_repair, written_for
from .._state.wrapping import wrap


def _post_init(stock: Any, model: Any) -> None:
    if written_for(type(model)).is_foreign and (listed := model._keep_in_fp32_modules):
        parts = {part for name, _ in model.named_parameters() for part in name.split(".")}
        if not parts.issuperset(listed):
            note_repair("fp32-names", type(model))
            model._keep_in_fp32_modules = [name for name in listed if name in parts]
    stock(model)


def install() -> None:
    if {"_keep_in_fp32_modules", "ValueError"} <= words(PreTrainedModel.post_init):
        wrap(PreTrainedModel, "post_init", _post_init)
