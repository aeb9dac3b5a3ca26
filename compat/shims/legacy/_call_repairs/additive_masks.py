"""Under sdpa a model passes no mask where it can, or a boolean one. A replaced forward adds its mask to the scores."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._find import OLDEST_KEYWORD
from ...port import _masks
from ...port._backends import SUFFIXES, backend_of
from ...port._cache_methods import get_max_length
from ...port._keywords import Expectation
from .._inspection.age import Age, age
from .._inspection.written_for import written_for
from .._state import passes
from .._state.mode import MODE


def come_from_transformers(model: Any) -> bool:
    """A model file that makes its own masks gives its layers the kind that they want."""
    if model is None or any(kind.__module__.startswith("transformers.models.") for kind in type(model).__mro__):
        return True
    return written_for(type(model)).calls_mask_builders


def mask_for(module: Any, forward: Any, expects: Expectation, inputs: dict[str, Any], cache: Any) -> Tensor | None:
    """Return the mask that the forward was written for, or None if it has that already."""
    given = mask = inputs.get("attention_mask")
    hidden, padding = inputs.get("hidden_states"), getattr(passes.current.get(), "padding", None)
    if not isinstance(hidden, Tensor):
        return None
    has_four_axes = isinstance(mask, Tensor) and mask.ndim == 4
    # One token sees all keys, and a forward that evicts some would find a mask too wide.
    needs_one = hidden.shape[1] > 1 or not expects.allows_no_mask or mask is not None
    if not has_four_axes and needs_one and expects.computes_scores and _is_left_to_a_kernel(module):
        mask = _causal(hidden, cache, module.layer_idx)
        if isinstance(given, Tensor):
            mask = mask & given[:, None, None].bool()
    is_narrowed = has_four_axes and _masks.is_narrowed(module, given, padding, cache)
    mask = _masks.as_it_was(
        module,
        mask,
        hidden,
        functools.partial(passes.cache_position, hidden.shape[1], hidden.device),
        padding=padding if is_narrowed and age(forward, _masks.NARROW_SINCE) is Age.OLD else None,
        is_additive=expects.keyword == OLDEST_KEYWORD or expects.computes_scores,
        has_every_row=expects.looks_up_mask_rows,
    )
    if mask is given:
        return None
    MODE.note_repair("additive-mask", forward)
    fitted: Tensor = mask
    return fitted


def _is_left_to_a_kernel(module: Any) -> bool:
    is_stock = any(kind.__module__.startswith("transformers.models.") for kind in type(module).__mro__)
    return is_stock and getattr(module, "is_causal", False) and backend_of(module) in SUFFIXES


def _causal(hidden: Tensor, cache: Any, layer: int) -> Tensor:
    rows, new = hidden.shape[:2]
    past, room = (0, None) if cache is None else (int(cache.get_seq_length(layer)), get_max_length(cache))
    allowed = torch.ones(new, room or past + new, dtype=torch.bool, device=hidden.device).tril(past)
    return allowed.expand(rows, 1, -1, -1)
