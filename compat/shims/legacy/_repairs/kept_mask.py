"""After 5.15 `generate` replaces a mask of all ones by None. Older code counts tokens along it."""

from typing import Any

import torch
from transformers import GenerationMixin

from .._inspection.callers import words
from .._inspection.written_for import note_repair, written_for
from .._state import passes
from .._state.wrapping import wrap


def _prepare(stock: Any, model: Any, settings: Any, model_kwargs: Any, mode: Any, rows: int, *args: Any) -> Any:
    running, length = passes.generation.get(), getattr(settings, "_mask_length", 0)
    is_old = running is not None and (running.has_old_helper or written_for(type(model)).is_foreign)
    if is_old and length and model_kwargs.get("attention_mask") is None:
        note_repair("generate-mask", type(model))
        expanded = rows * max(settings.num_beams, settings.num_return_sequences)
        model_kwargs["attention_mask"] = torch.ones(expanded, length, dtype=torch.long, device=model.device)
    return stock(model, settings, model_kwargs, mode, rows, *args)


def install() -> None:
    if "_mask_length" in words(GenerationMixin.generate):
        wrap(GenerationMixin, "_prepare_cache_for_generation", _prepare)
