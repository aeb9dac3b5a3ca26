"""The attention masks of old releases, made from today's."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from .._storage.lineage import overrides

NARROW_SINCE = 4, 53
SPARE_COLUMN_SINCE = 4, 43  # For every model. Each got it together with `cache_position`.


def is_narrowed(layer: Any, mask: Any, padding: Tensor | None, cache: Any) -> bool:
    """From 4.53 a mask is as wide as what the cache holds. Before, it went on counting after an eviction."""
    is_whole = type(cache) is DynamicCache and not any(getattr(cache, "is_sliding", ()))
    is_narrow = padding is not None and getattr(mask, "ndim", 0) == 4 and mask.shape[-1] < padding.shape[-1]
    return hasattr(DynamicCache, "get_mask_sizes") and is_whole and is_narrow and getattr(layer, "is_causal", False)


def exactly_as_wide(
    layer: Any, mask: Tensor, hidden: Tensor, cache: Any, padding: Tensor | None, positions: Callable[[], Tensor]
) -> Tensor:
    """Before `cache_position`, a mask had a row for each new token, and a column for each of the model's own mask."""
    new = hidden.shape[1]
    if mask.shape[2] > new:  # 4.38 has a row for every position.
        return mask[:, :, positions(), : int(positions()[-1]) + 1]
    if not isinstance(cache, (DynamicCache, type(None))):
        return mask
    if padding is None:  # Up to 4.52 a model that is given no mask makes one with a spare column.
        has_spare = not hasattr(DynamicCache, "get_mask_sizes") and (mask[..., -1] < 0).all()
        return mask[..., :-1] if has_spare else mask
    if mask.shape[-1] <= (total := padding.shape[1]):
        return mask
    return _of_the_whole_sequence(layer, torch.arange(total - new, total, device=hidden.device), padding)


def ending_the_given_mask(layer: Any, mask: Tensor, new: int, cache: Any, padding: Tensor | None, slots: Any) -> Tensor:
    """On 4.37 the new tokens ended the model's mask. Later releases put them after a subclass's `get_seq_length`."""
    counts_itself = isinstance(cache, DynamicCache) and overrides(cache, "get_seq_length")
    if padding is None or not counts_itself or mask.shape[-1] < (total := padding.shape[1]):
        return mask
    steps = torch.arange(new, device=mask.device)
    slots = steps + cache.get_seq_length(layer.layer_idx) if slots is None else slots
    rows = (mask[:, :, slots] if mask.shape[2] > new else mask)[..., :total]
    plain = _of_the_whole_sequence(layer, slots, padding)
    is_plain = (plain == (rows if rows.dtype == torch.bool else rows == 0)) | ~plain.any(-1, keepdim=True)
    # Any other mask was chosen by the user's code, which has seen the right one.
    return _of_the_whole_sequence(layer, steps + total - new, padding) if is_plain.all() else mask


def as_it_was(
    layer: Any,
    mask: Any,
    hidden: Tensor,
    cache_position: Callable[[], Tensor],
    *,
    padding: Tensor | None,
    is_additive: bool,
    has_every_row: bool,
) -> Any:
    """With `padding`, the mask covers that whole sequence. On 4.38 it had a row for every position."""
    if padding is not None:
        mask = _of_the_whole_sequence(layer, cache_position(), padding)
    if not isinstance(mask, Tensor) or mask.ndim != 4:
        return mask
    if mask.dtype == torch.bool and is_additive:
        mask = hidden.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(hidden.dtype).min)
    if not has_every_row or mask.shape[2] != hidden.shape[1] or not (first := int(cache_position()[0])):
        return mask
    return mask.expand(-1, -1, first + 1, -1) if mask.shape[2] == 1 else torch.nn.functional.pad(mask, (0, 0, first, 0))


def _of_the_whole_sequence(layer: Any, positions: Tensor, padding: Tensor) -> Tensor:
    distance = positions[:, None] - torch.arange(padding.shape[1], device=positions.device)
    window = vars(layer).get("sliding_window", getattr(layer.config, "sliding_window", None)) or math.inf
    allowed: Tensor = (distance >= 0) & (distance < window) & padding[:, None, None].to(positions.device).bool()
    return allowed


def cut_to_the_keys(layer: Any, mask: Any, hidden: Tensor, cache: Any) -> Any:
    """Stock attention used to cut a wider mask itself."""
    is_growing = isinstance(cache, DynamicCache) and not any(getattr(cache, "is_sliding", ()))
    if getattr(mask, "ndim", 0) != 4 or not is_growing or type(cache).update is not DynamicCache.update:
        return mask
    return mask[..., : cache.get_seq_length(layer.layer_idx) + hidden.shape[1]]
