"""Until 4.47 a model that was given no cache returned a tuple, which could be passed to any number of calls."""

from types import FrameType
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicCache

from ...port._refusals import refusal
from .._inspection.age import Age, age
from .._state.mode import MODE

_ENDED_IN = 4, 48


def is_expected(frame: FrameType, cache: Any) -> bool:
    is_plain = type(cache) is DynamicCache and not any(getattr(cache, "is_sliding", ()))
    if is_expected := is_plain and age(frame, _ENDED_IN) is Age.OLD:
        MODE.note("a tuple as the cache", frame)
    return is_expected


def check_not_used_twice(frame: FrameType, cache: Any, mask: Any, tokens: Tensor | None) -> None:
    """The mask says how many cached tokens the caller thinks there are."""
    if type(cache) is not DynamicCache or tokens is None or not isinstance(mask, Tensor) or mask.ndim != 2:
        return
    expected, held = mask.shape[1] - tokens.shape[1], cache.get_seq_length()
    if 0 < expected < held and age(frame, _ENDED_IN) is Age.UNKNOWN:
        raise refusal(
            f"The mask covers {expected} cached tokens, and an earlier call has made them {held}",
            'To get tuples, which no call changes, use legacy.enable(written_for="4.47") or --written-for 4.47.',
        )
