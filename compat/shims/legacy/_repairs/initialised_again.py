"""From 5.0 `_init_weights` runs after loading, on loaded modules too. An older one overwrites their weights."""

from typing import Any

import torch
from transformers import PreTrainedModel

from .._inspection.callers import is_old_module, words
from .._inspection.written_for import note_repair, written_for
from .._state.wrapping import wrap


def _is_loaded(tensor: Any) -> bool:
    return bool(getattr(tensor, "_is_hf_initialized", False))


def _is_old_rotary(module: Any) -> bool:
    """The stock `_init_weights` would compute its frequencies again, by a method that it lacks."""
    has_frequencies = "RotaryEmbedding" in type(module).__name__ and hasattr(module, "original_inv_freq")
    is_old = is_old_module(type(module).__module__) and not hasattr(module, "compute_default_rope_parameters")
    return has_frequencies and is_old


def _initialize(stock: Any, model: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    record = written_for(type(model))
    names = {*module._buffers, type(module).__name__, *filter(str.islower, vars(type(module)))} - {"forward"}
    fills_a_buffer = bool(module._buffers) and not record.initialised_names.isdisjoint(names)
    if _is_old_rotary(module) and not fills_a_buffer:
        return
    if not record.initialises_unguarded or not any(map(_is_loaded, model.parameters())):
        stock(model, module, *args, **kwargs)
        return
    note_repair("initialised-again", type(model))
    is_named = type(module).__name__ in record.initialised_names  # It may initialise its parts.
    if fills_a_buffer or not all(map(_is_loaded, module.parameters(recurse=is_named))):
        weights = module.parameters(recurse=not isinstance(module, PreTrainedModel))  # Never a whole model twice.
        loaded = {weight: weight.detach().clone() for weight in weights if _is_loaded(weight)}
        stock(model, module)  # With its other argument, it skips a module that has no missing weight of its own.
        with torch.no_grad():
            for weight, values in loaded.items():
                weight.copy_(values)


def install() -> None:
    # From 4.52 each inner model initialises its own parts, with a configuration that may not suit that.
    if "smart_apply" in words(getattr(PreTrainedModel, "initialize_weights", None)):
        wrap(PreTrainedModel, "_initialize_weights", _initialize)
