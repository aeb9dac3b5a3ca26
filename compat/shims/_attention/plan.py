"""What the hooks know about one decoder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._models.traits import shortest_window

_LIMITED = ("sliding", "chunked", "local")


@dataclass(frozen=True, eq=False)
class Plan:
    """It does not hold the decoder, which must stay free to be collected."""

    config: Any
    attentions: dict[Any, int]  # Each attention module, with the index of its layer.
    stored_layers: tuple[int, ...]  # Those that put keys of their own into the cache.
    uses_interface: bool
    is_known: bool = False
    is_on_trial: bool = False
    why_no_eviction: str | None = None

    def window(self, layer: int) -> int | None:
        kinds = getattr(self.config, "layer_types", None) or ()
        if layer < len(kinds) and not any(word in kinds[layer] for word in _LIMITED):
            return None
        return self._shortest_window

    @cached_property
    def _shortest_window(self) -> int | None:
        return shortest_window(self.config)

    @cached_property
    def has_full_layers(self) -> bool:
        return any(self.window(layer) is None for layer in self.stored_layers)
