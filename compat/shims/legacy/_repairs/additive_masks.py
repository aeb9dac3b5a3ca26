"""Under sdpa a model passes no mask where it can, or a boolean one. A replaced forward adds its mask to the scores."""

from typing import Any

import torch
from torch import Tensor

from ..._find import OLDEST_KEYWORD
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
    mask, hidden = inputs.get("attention_mask"), inputs.get("hidden_states")
    # One token sees all keys, and a forward that evicts some would find a mask too wide.
    needs_one = isinstance(hidden, Tensor) and (hidden.shape[1] > 1 or not expects.allows_no_mask)
    if mask is None and needs_one and expects.computes_scores and _is_left_to_sdpa(module):
        mask = _causal(inputs["hidden_states"], cache, module.layer_idx)
    is_boolean = isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.ndim == 4
    if not is_boolean or not (expects.keyword == OLDEST_KEYWORD or expects.computes_scores):
        return None
    MODE.note_repair("additive-mask", forward)
    like = next(given for given in inputs.values() if torch.is_tensor(given) and given.is_floating_point())
    additive: Tensor = like.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(like.dtype).min)  # type: ignore[union-attr,operator]
    return additive


def _is_left_to_sdpa(module: Any) -> bool:
    is_stock = any(kind.__module__.startswith("transformers.models.") for kind in type(module).__mro__)
    implementation = getattr(getattr(module, "config", None), "_attn_implementation", None)
    return is_stock and getattr(module, "is_causal", False) and implementation == "sdpa"


def _causal(hidden: Tensor, cache: Any, layer: int) -> Tensor:
    rows, new = hidden.shape[:2]
    past, room = (0, None) if cache is None else (int(cache.get_seq_length(layer)), get_max_length(cache))
    allowed = torch.ones(new, room or past + new, dtype=torch.bool, device=hidden.device).tril(past)
    return allowed.expand(rows, 1, -1, -1)
