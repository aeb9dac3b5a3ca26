"""Stands the reference kernel in for flash-attn, which takes neither float32 nor a CPU."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ..shims.fa2 import tensors
from ..testing import stand_in
from ..testing.flash import standing_in
from .importing import when_imported
from .wrapping import around

_for_the_whole_run = ExitStack()


def stand_in_for_flash_attn() -> None:
    tensors.DTYPES.add(torch.float32)
    _for_the_whole_run.enter_context(standing_in(stand_in.modules()))
    when_imported("transformers.modeling_utils", lambda modeling: _accept_a_cpu(modeling.PreTrainedModel))


def _accept_a_cpu(base: Any) -> None:
    if not hasattr(base, "_check_and_enable_flash_attn_2"):
        return

    @around(base, "_check_and_enable_flash_attn_2")
    def enable(stock: Callable[..., Any], cls: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(
            cls, config, **{**kwargs, "torch_dtype": torch.float16, "device_map": None, "check_device_map": False}
        )
