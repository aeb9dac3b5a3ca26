"""A `flash_attn` package whose functions are the reference kernel's, or another's."""

from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import kernel as reference

VERSION = "2.8.3"  # The release whose signatures and return values these follow.


def index_first_axis(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor[indices]


def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None) -> tuple[Any, ...]:
    """Return five values, as flash-attn does from 2.7."""
    selected = attention_mask if unused_mask is None else attention_mask + unused_mask
    indices, lengths = selected.flatten().nonzero()[:, 0], selected.sum(-1, dtype=torch.int32)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=torch.int32)])
    used = attention_mask.sum(-1, dtype=torch.int32)
    return hidden_states.flatten(0, 1)[indices], indices, offsets, int(lengths.max()), used


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return padded.unflatten(0, (batch, seqlen))


def apply_rotary_emb(*args: Any, **kwargs: Any) -> Tensor:
    """4.51 to 4.53 import this for their vision models."""
    raise NotImplementedError("the reference kernel has no rotary kernel")


def modules(kernel: Any = reference) -> dict[str, ModuleType]:
    contents: dict[str, list[Any]] = {
        "flash_attn": [kernel.flash_attn_func, kernel.flash_attn_varlen_func, kernel.flash_attn_with_kvcache],
        "flash_attn.bert_padding": [index_first_axis, pad_input, unpad_input],
        "flash_attn.layers": [],
        "flash_attn.layers.rotary": [apply_rotary_emb],
    }
    contents["flash_attn.flash_attn_interface"] = contents["flash_attn"]
    made = {name: module_from_spec(ModuleSpec(name, None, is_package=True)) for name in contents}
    for name, functions in contents.items():
        vars(made[name]).update({function.__name__: function for function in functions}, __version__=VERSION)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(made[parent], child, made[name])
    return made
