"""An offloaded layer rests on the CPU between steps. Reads give it on the device that computes with it."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from .._errors import unsupported
from .base import Side, Storage, filled
from .layers import LayerStorage
from .lists import ListStorage
from .processor import ProcessorStorage


class OffloadedStorage(Storage):
    __slots__ = ()
    reads_a_copy = True

    @abstractmethod
    def home(self, layer: int) -> torch.device: ...

    def plain(self, layer: int) -> None:
        return None

    def has(self, layer: int, side: Side) -> bool:
        return filled(self.raw(layer, side)) is not None

    def stored(self, layer: int) -> int:
        return int(self.raw(layer, "keys").shape[-2]) if self.has(layer, "keys") else 0

    def get(self, layer: int, side: Side) -> Tensor | None:
        if not self.has(layer, side):
            return None
        home = self.home(layer)
        # Copies in both directions run in the background.
        getattr(torch, home.type).synchronize(home)
        return self.raw(layer, side).to(home)

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:
        if not self.has(layer, side):
            raise unsupported(self.cache, f"layer {layer} is offloaded by its first update(), so that has to fill it")
        super().check_fits(layer, side, tensor)

    def put(self, layer: int, side: Side, tensor: Tensor) -> None:
        self.set_raw(layer, side, tensor.to(self.raw(layer, side).device))


class _WithDeviceList(OffloadedStorage):
    __slots__ = ()

    @property
    def _offloader(self) -> Any:
        return getattr(self.cache, "cache_processor", self.cache)

    def home(self, layer: int) -> torch.device:
        # Beam search leaves its last reorder pending, and does not say which layers have had it.
        if self._offloader.beam_idx is not None:
            raise unsupported(self.cache, "a reorder by beam search is pending")
        return torch.device(self._offloader.original_device[layer])

    def clear(self) -> None:
        super().clear()  # type: ignore[safe-super]
        self._offloader.original_device.clear()
        self._offloader.beam_idx = None


class OffloadedLists(_WithDeviceList, ListStorage):
    __slots__ = ()
    known_state = (*ListStorage.known_state, "beam_idx")


class OffloadedProcessor(_WithDeviceList, ProcessorStorage):
    __slots__ = ()


class OffloadedLayers(OffloadedStorage, LayerStorage):
    __slots__ = ()

    def home(self, layer: int) -> torch.device:
        return torch.device(self.layer(layer).device)
