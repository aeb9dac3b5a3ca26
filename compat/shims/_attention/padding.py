"""What the attention mask of one forward pass says about padding."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

UNKNOWN = "padding is known only if the model is given an attention mask of shape [batch, all tokens so far], or none"


class Padding:
    """Flags are [batch, 1 or kv_heads, slots], or None for none."""

    def __init__(self, mask: Any) -> None:
        self.is_known = mask is None or (isinstance(mask, Tensor) and mask.ndim == 2)
        self.mask = mask if self.is_known else None

    @cached_property
    def masked(self) -> Tensor | None:
        return None if self.mask is None or self.mask.all() else self.mask == 0

    def covers(self, seen: int) -> bool:
        return self.is_known and (self.masked is None or self.masked.shape[1] == seen)

    def of_slots(self, slots: int, kept: Tensor | None, device: Any) -> Tensor | None:
        """Flag a layer's slots. Those after the `kept` ones are the end of the sequence."""
        if self.masked is None:
            return None if kept is None else torch.nn.functional.pad(kept, (0, slots - kept.shape[2]))
        flags = self.masked[:, None, -slots:].to(device)
        if kept is None:
            return flags
        return torch.cat([kept, flags[:, :, kept.shape[2] :].expand(*kept.shape[:2], -1)], 2)
