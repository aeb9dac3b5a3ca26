"""The layout of 4.54 and 4.55: layers, and a `cache_processor` that may hold the real data."""

from typing import Any

from torch import Tensor

from .layers import LayerStorage


class ProcessorStorage(LayerStorage):
    __slots__ = ()

    def _can_add_layer(self) -> bool:
        return not isinstance(self.cache.layer_classes, list)

    def _add_layer(self) -> None:
        self.cache.append_new_layers(self.slots())

    def _initialize(self, target: Any, like: Tensor) -> None:
        """These layers need no set-up."""

    def _layers_when_new(self) -> int:
        # Masks are sized from layer 0 before any update, so a new cache already has it.
        return int(self.cache.num_hidden_layers) if self._can_add_layer() else self.slots()
