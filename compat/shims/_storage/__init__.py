"""Where each layout and kind of cache keeps its tokens, behind one protocol."""

# The names that this path had as a single module.
from .base import EVICTION_ATTRIBUTE, NO_EVICTION, OTHER_SIDE, SIDES, Eviction, Side, Storage, filled, other_tensors

__all__ = [
    "EVICTION_ATTRIBUTE",
    "NO_EVICTION",
    "OTHER_SIDE",
    "SIDES",
    "Eviction",
    "Side",
    "Storage",
    "filled",
    "other_tensors",
]
