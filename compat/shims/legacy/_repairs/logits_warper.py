"""Until 4.44 the steps of sampling came from `_get_logits_warper`. Now `_get_logits_processor` includes them."""

import copy
import inspect
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList

from .._inspection.callers import caller, is_old
from .._inspection.restoring import restore_if_needed
from .._state.wrapping import wrap

_NAME = "_get_logits_warper"
_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "num_beams")
_already_sampling: list[Any] = []  # The settings for which another function has just been given all the steps.


def _with_eos_tensor(settings: Any, device: Any) -> Any:
    settings = copy.copy(settings)
    if getattr(settings, "_eos_token_tensor", None) is None:
        eos = settings.eos_token_id
        settings._eos_token_tensor = None if eos is None else torch.as_tensor(eos, device=device).reshape(-1)
    return settings


def _warpers(model: Any, generation_config: Any, device: Any = None) -> Any:
    if _already_sampling and _already_sampling.pop() is generation_config:
        return LogitsProcessorList()
    sampling = GenerationConfig(do_sample=True, eos_token_id=generation_config.eos_token_id)
    defaults: dict[str, Any] = getattr(GenerationConfig, "_get_default_generation_params", dict)()
    for name in (*_SETTINGS, "renormalize_logits"):
        value = getattr(generation_config, name, None)
        setattr(sampling, name, defaults.get(name) if value is None else value)
    device = device or model.device
    processors = inspect.unwrap(GenerationMixin._get_logits_processor)
    return processors(model, _with_eos_tensor(sampling, device), 0, None, None, [], device)


def _processors(stock: Any, model: Any, generation_config: Any, *args: Any, **kwargs: Any) -> Any:
    """Code that asks for both would otherwise apply the temperature twice."""
    frame = caller()
    if not is_old(frame):
        return stock(model, generation_config, *args, **kwargs)
    settings = _with_eos_tensor(generation_config, model.device)
    tests_for_it = _NAME in frame.f_code.co_consts or "AttributeError" in frame.f_code.co_names
    if _NAME in frame.f_code.co_names and not tests_for_it:
        settings.do_sample = False
    elif settings.do_sample:
        _already_sampling[:] = [generation_config]
    return stock(model, settings, *args, **kwargs)


def install() -> None:
    if not hasattr(GenerationMixin, _NAME):
        restore_if_needed(GenerationMixin, "logits-warper", _get_logits_warper=_warpers)
        wrap(GenerationMixin, "_get_logits_processor", _processors)
