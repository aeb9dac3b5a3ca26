"""Where each layout keeps the sizes and counts of a static layer."""

from typing import Any

import torch
from torch import Tensor

from .base import Side
from .layers import LayerStorage
from .lists import ListStorage
from .static import StaticStorage


def _new_buffer(owner: Any, like: Tensor, capacity: int) -> Tensor:
    for name in {"max_batch_size", "batch_size"} & vars(owner).keys():
        setattr(owner, name, like.shape[0])
    buffer = like.new_zeros(*like.shape[:2], capacity, like.shape[3])
    torch._dynamo.mark_static_address(buffer)
    return buffer


class StaticLists(StaticStorage, ListStorage):
    """4.41 to 4.53. Before, a StaticCache was one layer inside the model."""

    __slots__ = ()
    known_state = (*ListStorage.known_state, "is_sliding", "_buffers")

    def capacity(self, layer: int) -> int:
        return int(self.raw(layer, "keys").shape[2])

    def slides(self, layer: int) -> bool:
        is_window = any(base.__name__ == "SlidingWindowCache" for base in type(self.cache).__mro__)
        return is_window or self.capacity(layer) < self.cache.max_cache_len

    def allocate(self, layer: int, side: Side, like: Tensor) -> None:
        self.set_raw(layer, side, _new_buffer(self.cache, like, self.capacity(layer)))


class StaticLayers(StaticStorage, LayerStorage):
    """From 4.54. Buffers are allocated on first use from 4.56."""

    __slots__ = ()
    kind = "static"
    known_layer_state = ("keys", "values", "cumulative_length")

    def capacity(self, layer: int) -> int:
        return int(self.layer(layer).max_cache_len)

    def slides(self, layer: int) -> bool:
        # Under a window as long as the whole cache nothing ever slides.
        unsliding = (other for other in self.cache.layers if getattr(other, "is_sliding", True) is False)
        whole = [getattr(other, "max_cache_len", None) for other in unsliding]
        return bool(self.layer(layer).is_sliding) and self.capacity(layer) not in whole

    def window(self, layer: int) -> None:
        return None

    def allocate(self, layer: int, side: Side, like: Tensor) -> None:
        is_new = self.raw(layer, side) is None
        target = self.ready_layer(layer, like)
        if not is_new:
            self.set_raw(layer, side, _new_buffer(target, like, self.capacity(layer)))
            target.device = like.device

    def clear(self) -> None:
        super().clear()
        for layer, target in enumerate(self.cache.layers):
            if not self.holds_keys(layer):
                target.reset()  # In place, since a compiled model holds its addresses.

    def _own_count(self, layer: int) -> int | None:
        # From 5.4 a sliding layer has two counts, and the tensor stops at the window.
        # https://github.com/huggingface/transformers/pull/44181
        state = vars(self.cache.layers[layer])
        count = state.get("cumulative_length_int", state.get("cumulative_length"))
        return super()._own_count(layer) if count is None else int(count)

    def set_counted(self, layer: int, tokens: int) -> None:
        super().set_counted(layer, tokens)
        state = vars(self.cache.layers[layer])
        for name in {"cumulative_length", "cumulative_length_int"} & state.keys():
            if isinstance(state[name], Tensor):
                state[name].fill_(tokens)
            else:
                state[name] = tokens
