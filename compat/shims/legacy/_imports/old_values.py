"""Working values for names that have moved, or are gone and easy to give."""

import functools
import importlib
import re
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypedDict

import torch

from .._state.mode import MISSING
from . import hybrid_classes

# Where the names are today that other modules used to define or to pass on.
_HOMES = (
    *("utils", "utils.generic", "utils.import_utils", "utils.output_capturing", "utils.hub", "pytorch_utils"),
    *("cache_utils", "modeling_outputs", "modeling_attn_mask_utils", "masking_utils", "modeling_rope_utils"),
    *("modeling_flash_attention_utils", "modeling_utils", "configuration_utils", "activations", "generation.utils"),
    *("integrations.deepspeed", "integrations.flex_attention"),
)
_RENAMED = {
    "LogitsWarper": "LogitsProcessor",
    "KwargsForCausalLM": "TransformersKwargs",
    "AutoModelForVision2Seq": "AutoModelForImageTextToText",
    r"(GreedySearch|Sample|ContrastiveSearch)(\w+Output)": r"Generate\2",
    r"Beam(Search|Sample)(\w+Output)": r"GenerateBeam\2",
    "(GreedySearch|Sample|ContrastiveSearch)Output": "GenerateNonBeamOutput",
    "Beam(Search|Sample)Output": "GenerateBeamOutput",
}


class LossKwargs(TypedDict, total=False):
    num_items_in_batch: int | None


VALUES: dict[str, Any] = {
    "LossKwargs": LossKwargs,
    "F": torch.nn.functional,
    "isin_mps_friendly": torch.isin,
    "is_(torch_sdpa|safetensors|torchdynamo|torch_compile)_available": lambda: True,
    # transformers no longer supports these. For torch.fx, model files only mark functions for its tracer.
    "is_(torch_fx|tf|flax|torch_tpu)_available": lambda *args, **kwargs: False,
    r"is_torch_greater_or_equal_than_(1_\d+|2_[0-4])": True,
    r"\w+_DOCSTRING|_\w+_FOR_DOC": "",
    r"\w+_ARCHIVE_LIST": [],
    r"\w+_ARCHIVE_MAP": {},
}


def old_value(module: ModuleType, name: str) -> Any:
    if (found := hybrid_classes.old_class(module, name)) is not None:
        return found
    for pattern, value in VALUES.items():
        if re.fullmatch(pattern, name):
            return value
    if (package := re.fullmatch(r"is_([a-z0-9]+)_available", name)) and _moved(name) is MISSING:
        return lambda: find_spec(package[1]) is not None
    for pattern, new_name in _RENAMED.items():
        if match := re.fullmatch(pattern, name):
            return _moved(match.expand(new_name))
    return _moved(name)


def _moved(name: str) -> Any:
    for home in _homes():
        if name in vars(home):
            return vars(home)[name]
    if name == "no_init_weights":
        return importlib.import_module("transformers.initialization").no_init_weights
    if name in sys.stdlib_module_names and name in sys.modules:
        return sys.modules[name]
    return getattr(sys.modules["transformers"], name, MISSING) if name[0].isupper() else MISSING


@functools.cache
def _homes() -> list[ModuleType]:
    homes = []
    for name in (*(f"transformers.{home}" for home in _HOMES), "typing", "functools", "torch.nn.modules.loss"):
        try:
            homes.append(importlib.import_module(name))
        except ModuleNotFoundError:  # Each release has only some.
            continue
    return homes
