"""Overrides of the methods with which a model used to make its masks."""

from typing import Any

import torch

from ...port._refusals import refusal
from .._inspection.callers import old_function, words
from .._state.mode import MODE

# It returned the masks of the global and the local layers, and a model takes those as a dictionary now.
_FOR_EACH_KIND = "_update_attention_mask"


def _unused_override(model: Any, name: str) -> Any:
    if not any(owner.__module__.startswith("transformers.models.") for owner in type(model).__mro__):
        return None  # A model file of its own calls what it needs.
    override = old_function(vars(model).get(name) or getattr(type(model), name, None))
    is_called = override and any(name in words(vars(owner).get("forward")) for owner in (model, *type(model).__mro__))
    return None if is_called else override


def check_mask_override(model: Any) -> None:
    if _unused_override(model, "_update_causal_mask"):
        raise refusal(
            f"{type(model).__name__} overrides _update_causal_mask, which nothing calls any more",
            "Pass the model a four-dimensional attention_mask.",
        )


def overridden_masks(model: Any, mask: Any, tokens: Any) -> dict[str, Any] | None:
    if tokens is None or isinstance(mask, dict) or not (override := _unused_override(model, _FOR_EACH_KIND)):
        return None
    MODE.note(_FOR_EACH_KIND, override)
    mask = torch.ones(tokens.shape[:2], dtype=torch.bool, device=tokens.device) if mask is None else mask
    masks = getattr(model, _FOR_EACH_KIND)(mask, output_attentions=False)
    return dict(zip(("full_attention", "sliding_attention"), masks, strict=True))
