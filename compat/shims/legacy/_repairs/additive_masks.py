"""Under sdpa a model passes no mask where it can, or a boolean one. A replaced forward adds its mask to the scores."""

import math
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from ..._find import OLDEST_KEYWORD
from .. import _passes
from .._age import Age, age
from .._backends import SUFFIXES, backend_of
from .._keywords import Expectation
from .._methods import get_max_length
from .._mode import MODE
from .._written_for import written_for


def come_from_transformers(model: Any) -> bool:
    """A model file that makes its own masks gives its layers the kind that they want."""
    if model is None or any(kind.__module__.startswith("transformers.models.") for kind in type(model).__mro__):
        return True
    return written_for(type(model)).calls_mask_builders


def mask_for(module: Any, forward: Any, expects: Expectation, inputs: dict[str, Any], cache: Any) -> Tensor | None:
    """Return the mask that the forward was written for, or None if it has that already."""
    given = mask = inputs.get("attention_mask")
    hidden, padding = inputs.get("hidden_states"), getattr(_passes.current.get(), "padding", None)
    if not isinstance(hidden, Tensor):
        return None
    has_four_axes = isinstance(mask, Tensor) and mask.ndim == 4
    # One token sees all keys, and a forward that evicts some would find a mask too wide.
    needs_one = hidden.shape[1] > 1 or not expects.allows_no_mask or mask is not None
    if not has_four_axes and needs_one and expects.computes_scores and _is_left_to_a_kernel(module):
        mask = _causal(hidden, cache, module.layer_idx)
        if isinstance(given, Tensor):
            mask = mask & given[:, None, None].bool()
    elif has_four_axes and padding is not None and _is_narrowed(module, forward, given, padding, cache):
        mask = _of_the_whole_sequence(module, hidden, padding)
    if not isinstance(mask, Tensor) or mask.ndim != 4:
        return None
    if mask.dtype == torch.bool and (expects.keyword == OLDEST_KEYWORD or expects.computes_scores):
        mask = hidden.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(hidden.dtype).min)
    if expects.looks_up_mask_rows and mask.shape[2] == hidden.shape[1]:
        mask = _with_a_row_for_each_position(mask, hidden)
    if mask is given:
        return None
    MODE.note_repair("additive-mask", forward)
    return mask


def _is_left_to_a_kernel(module: Any) -> bool:
    is_stock = any(kind.__module__.startswith("transformers.models.") for kind in type(module).__mro__)
    return is_stock and getattr(module, "is_causal", False) and backend_of(module) in SUFFIXES


def _is_narrowed(module: Any, forward: Any, mask: Any, padding: Tensor, cache: Any) -> bool:
    """From 4.53 a mask is as wide as what the cache holds. Before, it went on counting after an eviction."""
    is_whole = type(cache) is DynamicCache and not any(getattr(cache, "is_sliding", ()))
    return (
        is_whole
        and mask.shape[-1] < padding.shape[-1]
        and getattr(module, "is_causal", False)
        and age(forward, (4, 53)) is Age.OLD
    )


def _of_the_whole_sequence(module: Any, hidden: Tensor, padding: Tensor) -> Tensor:
    distance = _passes.cache_position(hidden.shape[1], hidden.device)[:, None] - torch.arange(
        padding.shape[1], device=hidden.device
    )
    window = vars(module).get("sliding_window", getattr(module.config, "sliding_window", None)) or math.inf
    allowed: Tensor = (distance >= 0) & (distance < window) & padding[:, None, None].to(hidden.device).bool()
    return allowed


def _with_a_row_for_each_position(mask: Tensor, hidden: Tensor) -> Tensor:
    first = int(_passes.cache_position(hidden.shape[1], hidden.device)[0])
    if hidden.shape[1] == 1:
        return mask.expand(-1, -1, first + 1, -1)
    return torch.nn.functional.pad(mask, (0, 0, first, 0)) if first else mask


def _causal(hidden: Tensor, cache: Any, layer: int) -> Tensor:
    rows, new = hidden.shape[:2]
    past, room = (0, None) if cache is None else (int(cache.get_seq_length(layer)), get_max_length(cache))
    allowed = torch.ones(new, room or past + new, dtype=torch.bool, device=hidden.device).tril(past)
    return allowed.expand(rows, 1, -1, -1)
