"""Until 4.42 the class for FlashAttention-2 had methods that call the kernel, and a copied forward uses them."""

from typing import Any

import torch

from ...port._attributes import FLASH_MEMBERS
from ...port._backends import SUFFIXES
from .._calls.models import takes_cache
from .._inspection.restoring import restore_if_needed
from .._state.mode import on_each_subclass


def _visit(cls: Any) -> None:
    is_attention = cls.__name__.endswith(("Attention", SUFFIXES["flash_attention_2"]))
    if cls.__module__.startswith("transformers.models.") and is_attention and takes_cache(cls):
        restore_if_needed(cls, "attention-classes", **FLASH_MEMBERS)


def install() -> None:
    on_each_subclass(torch.nn.Module, _visit)
