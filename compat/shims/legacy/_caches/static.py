"""Has a static layer write at `cache_position`, as it used to."""

from typing import Any

from torch import Tensor
from transformers import cache_utils

from ...port._static import has_counter
from .._inspection.callers import adapter_of
from .._state.mode import MODE


def install() -> None:
    if not hasattr(cache_utils, "StaticLayer"):
        return
    update = cache_utils.StaticLayer.update

    @adapter_of(update)
    def placed(layer: Any, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        options = args[0] if args else kwargs.get("cache_kwargs")
        positions = options.get("cache_position") if isinstance(options, dict) and has_counter(layer) else None
        if positions is None:
            return update(layer, key_states, value_states, *args, **kwargs)
        if layer.keys is None:
            layer.lazy_initialization(key_states, value_states)
        layer.keys[:, :, positions], layer.values[:, :, positions] = key_states, value_states
        layer.cumulative_length.copy_(positions[-1] + 1)
        return layer.keys, layer.values

    MODE.patch(cache_utils.StaticLayer, "update", placed)
