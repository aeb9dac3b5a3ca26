"""Works out which slots of a layer hold padding, also after an eviction has moved them.

An eviction from a padded batch leaves a record on the cache. Beam search and users reorder a cache by many routes,
so the record has a sample of each row's keys, by which it finds its rows again and notices any other edit.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._errors import unsupported
from .._storage.positions import PADDING_RECORDS
from .._view.view import CacheView

UNKNOWN = "padding is known only if the model is given an attention mask of shape [batch, all tokens so far], or none"


class Padding:
    """What the attention mask of one forward pass says. Flags are [batch, 1 or kv_heads, slots], or None for none."""

    def __init__(self, mask: Any) -> None:
        self.is_known = mask is None or (isinstance(mask, Tensor) and mask.ndim == 2)
        self._mask = mask if self.is_known else None

    @cached_property
    def masked(self) -> Tensor | None:
        return None if self._mask is None or self._mask.all() else self._mask == 0

    def of_slots(self, slots: int, kept: Tensor | None, device: Any) -> Tensor | None:
        """Flag a layer's slots. Those after the `kept` ones are the end of the sequence."""
        if self.masked is None:
            return None
        flags = self.masked[:, None, -slots:].to(device)
        if kept is None:
            return flags
        return torch.cat([kept, flags[:, :, kept.shape[2] :].expand(*kept.shape[:2], -1)], 2)

    def remember(self, kv: CacheView, layer: int, kept: Tensor | None) -> None:
        """Record the flags of the slots that the layer's last eviction kept."""
        state = vars(kv._storage.cache)
        if kept is not None:
            record = kv._storage.eviction(layer).at_position, kept, self._samples(kv, layer)
            state[PADDING_RECORDS] = {**state.get(PADDING_RECORDS, {}), layer: record}
        elif PADDING_RECORDS in state:
            state[PADDING_RECORDS] = {
                other: record for other, record in state[PADDING_RECORDS].items() if other != layer
            }

    def recall(self, kv: CacheView, layer: int) -> Tensor | None:
        """Return those flags, in the present order of the rows."""
        cache, (evicted, position) = kv._storage.cache, kv._storage.eviction(layer)
        recorded_at, flags, old = vars(cache).get(PADDING_RECORDS, {}).get(layer, (None, None, None))
        if not evicted:
            return None
        if recorded_at == position:
            new = self._samples(kv, layer)
            flags, old = flags.to(new.device), old.to(new.device)
            if torch.equal(new, old):
                return flags
            if new.shape[1] == old.shape[1]:
                matches = torch.stack([(old == row).all(1) for row in new])
                if matches.any(1).all():
                    return flags[matches.int().argmax(1)]
        elif self.masked is None or not self.masked[:, :position].any():
            return None
        raise unsupported(
            cache,
            f"it is not known which tokens of layer {layer} are padding. Evict from a padded batch through compress() "
            "alone, and go on passing the attention mask of the whole sequence",
        )

    def _samples(self, kv: CacheView, layer: int) -> Tensor:
        """Take one number from each kept key, and the amount of padding that the mask had at the eviction."""
        keys, (evicted, position) = kv[layer][0].detach(), kv._storage.eviction(layer)
        numbers = keys[:, :, : position - evicted, 0].flatten(1).float().nan_to_num()
        amount = numbers.new_zeros(len(keys)) if self.masked is None else self.masked[:, :position].sum(1)
        return torch.cat([numbers, amount.to(numbers)[:, None]], 1)
