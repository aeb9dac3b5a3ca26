"""What the hooks know about one decoder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._windows import full_layers, shortest_window


@dataclass(frozen=True, eq=False)
class DecoderPlan:
    """It does not hold the decoder, which must stay free to be collected."""

    config: Any
    attentions: dict[Any, int]  # Each attention module, with the index of its layer.
    stored_layers: tuple[int, ...]  # Those that put keys of their own into the cache.
    uses_interface: bool
    is_known: bool = False
    is_stock: bool = False  # It is known, and nobody has replaced a forward of its attention.
    is_probing: bool = False
    why_no_eviction: str | None = None

    def window(self, layer: int) -> int | None:
        return self._windows.get(layer)

    @cached_property
    def _windows(self) -> dict[int, int | None]:
        return dict.fromkeys(set(self.attentions.values()) - full_layers(self.config), shortest_window(self.config))

    @cached_property
    def has_full_layers(self) -> bool:
        return any(self.window(layer) is None for layer in self.stored_layers)
