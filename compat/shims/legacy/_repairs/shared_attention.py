"""sdpa through the attention interface cut a mask to the keys until 5.0, and ignored `softcap` until after 5.15."""

import functools
from typing import Any

from torch import Tensor
from transformers import modeling_utils

from .._mode import MODE
from .._written_for import note_repair, written_for


def install() -> None:
    table = getattr(vars(modeling_utils).get("AttentionInterface"), "_global_mapping", None)
    if table is None:
        return
    stock = table["sdpa"]

    @functools.wraps(stock)
    def attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *args: Any, **kwargs: Any) -> Any:
        if MODE.is_on and not type(module).__module__.startswith("transformers."):
            attention_mask = _as_it_was(type(module), key, attention_mask, kwargs)
        return stock(module, query, key, value, attention_mask, *args, **kwargs)

    def undo() -> None:
        if table["sdpa"] is attend:
            table["sdpa"] = stock

    table["sdpa"] = attend
    MODE.on_exit(undo)


def _as_it_was(cls: type, key: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    is_wide = isinstance(mask, Tensor) and mask.ndim == 4 and mask.shape[-1] > key.shape[-2]
    if (is_wide or options.get("softcap") is not None) and written_for(cls).cuts_no_masks:
        note_repair("sdpa-arguments", cls)
        options.pop("softcap", None)
        return mask[..., : key.shape[-2]] if is_wide else mask
    return mask
