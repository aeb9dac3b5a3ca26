"""Upstream's FlashAttention-2 bugs that the hooks step around."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from types import ModuleType
from typing import Any

from .._patching import overridden
from .._probes import unpacks_any_number

_unpacks_any_number = lru_cache(maxsize=8)(unpacks_any_number)  # Each block would read the bytecode again.


def correct_positions(inputs: dict[str, Any], is_prefill: bool) -> None:
    """4.54.0-4.55.0 take a layer's `position_ids` for the lengths of its queries and keys."""
    if inputs.get("position_embeddings") is None or inputs.get("position_ids") is None:
        return  # RoPE still needs them.
    correct_kernel_positions(inputs, len(inputs["hidden_states"]), is_prefill)


def correct_kernel_positions(options: dict[str, Any], rows: int, is_prefill: bool) -> None:
    positions = options.pop("position_ids", None)
    if positions is not None and is_prefill and positions.ndim == 2:  # They may mark packed sequences.
        options["position_ids"] = positions.expand(rows, -1).contiguous()


def unpadding_modules(attention: Any) -> Iterator[ModuleType]:
    """Up to 4.48 `_upad_input` unpacks four values from `unpad_input`, which has five from flash-attn 2.7."""
    for owner in (type(attention), sys.modules.get("transformers.modeling_flash_attention_utils")):
        function = getattr(owner, "_upad_input", None)
        if function and not _unpacks_any_number(function):
            module = sys.modules[function.__module__]
            if hasattr(module, "unpad_input"):
                yield module


def four_unpadded_values(module: ModuleType) -> AbstractContextManager[None]:
    unpad = module.unpad_input
    return overridden(module, "unpad_input", lambda *args, **kwargs: unpad(*args, **kwargs)[:4])
