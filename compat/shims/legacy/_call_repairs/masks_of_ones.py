"""Until 4.40 a four-dimensional mask had 1 where a query may attend. Now it is added to the scores as it is."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._inspection.age import means_the_old
from .._inspection.callers import old_callers, words
from .._state.mode import MODE


@functools.cache
def _adds_it_to_the_scores(cls: Any) -> bool:
    """The models that still use the oldest mask functions take ones themselves."""
    used = words(cls.forward) | words(getattr(cls, "_update_causal_mask", None))
    is_checked = any("inverted form" in word for word in used)
    return is_checked or bool(used & {"create_causal_mask", "_prepare_4d_causal_attention_mask_with_cache_position"})


def as_additive(model: Any, mask: Any) -> Tensor | None:
    if not isinstance(mask, Tensor) or mask.ndim != 4 or mask.dtype == torch.bool:
        return None
    # An additive mask has a negative entry wherever it hides anything.
    if not _adds_it_to_the_scores(model.__class__) or not (mask == 1).any() or not ((mask == 0) | (mask == 1)).all():
        return None
    if (frame := next(old_callers(), None)) is None or not means_the_old(frame, (4, 41), "A mask of only 0 and 1"):
        return None
    MODE.note_repair("mask-of-ones", frame)
    return torch.zeros_like(mask, dtype=model.dtype).masked_fill(mask == 0, torch.finfo(model.dtype).min)
