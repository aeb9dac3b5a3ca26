"""The functions of the attention interface used to correct their arguments.

sdpa cut a mask to the keys and ignored `softcap`. FlashAttention-2 ignored an `is_causal` that was meant for sdpa.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers import modeling_utils

from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE


def _for_sdpa(cls: type, key: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    is_wide = isinstance(mask, Tensor) and mask.ndim == 4 and mask.shape[-1] > key.shape[-2]
    if (is_wide or options.get("softcap") is not None) and written_for(cls).indexes_the_interface:
        note_repair("interface-arguments", cls)
        options.pop("softcap", None)
        return mask[..., : key.shape[-2]] if is_wide else mask
    return mask


def _for_flash(cls: type, key: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    if options.get("is_causal") is False and mask is not None and written_for(cls).infers_causality_from_mask:
        note_repair("interface-arguments", cls)
        del options["is_causal"]
    return mask


def _put_in_front(table: dict[str, Any], name: str, correct: Callable[..., Any]) -> None:
    stock = table[name]

    @functools.wraps(stock)
    def attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *args: Any, **kwargs: Any) -> Any:
        if MODE.is_on and not type(module).__module__.startswith("transformers."):
            attention_mask = correct(type(module), key, attention_mask, kwargs)
        return stock(module, query, key, value, attention_mask, *args, **kwargs)

    def undo() -> None:
        if table[name] is attend:
            table[name] = stock

    table[name] = attend
    MODE.on_exit(undo)


def install() -> None:
    if (table := getattr(vars(modeling_utils).get("AttentionInterface"), "_global_mapping", None)) is not None:
        _put_in_front(table, "sdpa", _for_sdpa)
        _put_in_front(table, "flash_attention_2", _for_flash)
