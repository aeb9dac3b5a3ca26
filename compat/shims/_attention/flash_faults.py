"""Upstream's FlashAttention-2 faults that the hooks step around."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from .._patching import overridden
from .._probes import unpacks_any_number


def correct_positions(inputs: dict[str, Any], is_prefill: bool) -> None:
    """4.54.0-4.55.0 take a layer's `position_ids` for the lengths of its queries and keys."""
    if inputs.get("position_embeddings") is None or inputs.get("position_ids") is None:
        return  # RoPE still needs them.
    if is_prefill:  # They may mark packed sequences.
        inputs["position_ids"] = inputs["position_ids"].expand(len(inputs["hidden_states"]), -1).contiguous()
    else:
        del inputs["position_ids"]


def unpadding_modules(attention: Any) -> Iterator[ModuleType]:
    """Up to 4.48 `_upad_input` unpacks four values from `unpad_input`, which has five from flash-attn 2.7."""
    for owner in (type(attention), sys.modules.get("transformers.modeling_flash_attention_utils")):
        function = getattr(owner, "_upad_input", None)
        if function and not unpacks_any_number(function):
            module = sys.modules[function.__module__]
            if hasattr(module, "unpad_input"):
                yield module


def four_unpadded_values(module: ModuleType) -> AbstractContextManager[None]:
    unpad = module.unpad_input
    return overridden(module, "unpad_input", lambda *args, **kwargs: unpad(*args, **kwargs)[:4])
