"""Until 4.57 `from_pretrained` gave torch's default dtype unless it was told another. Now it keeps the checkpoint's."""

from contextvars import ContextVar
from typing import Any

import torch
from transformers import PreTrainedModel, modeling_utils

from .._inspection.age import callers_are_old
from .._state.mode import MODE
from .._state.wrapping import wrap

_is_left_open: ContextVar[bool] = ContextVar("legacy_dtype_is_left_open", default=False)


def _from_pretrained(stock: Any, *args: Any, **kwargs: Any) -> Any:
    is_open = kwargs.get("dtype") is None and kwargs.get("torch_dtype") is None
    token = _is_left_open.set(is_open and callers_are_old((5, 0)))
    try:
        return stock(*args, **kwargs)
    finally:
        _is_left_open.reset(token)


def _get_dtype(stock: Any, dtype: Any, files: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    # A quantizer has always chosen for itself.
    if _is_left_open.get() and getattr(config, "quantization_config", None) is None:
        if config.dtype != torch.get_default_dtype():
            MODE.note_repair("default-dtype", type(config).__init__)
        dtype = torch.get_default_dtype()
    return stock(dtype, files, config, *args, **kwargs)


def install() -> None:
    if hasattr(PreTrainedModel, "_move_missing_keys_from_meta_to_device"):  # Both came with 5.0.
        wrap(PreTrainedModel, "from_pretrained", _from_pretrained)
        wrap(modeling_utils, "_get_dtype", _get_dtype)
