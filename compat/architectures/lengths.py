"""The check of a generation that crosses the length for which the model was trained."""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..differential.sizes import TRAINED_LENGTH
from .generating import scores_along
from .outcomes import InconclusiveError
from .shrinking import ORIGINAL_LIMIT, text_config
from .sides import ShimmedSide, StockSide
from .subject import TOLERANCE, Subject

_START, _STEPS = TRAINED_LENGTH, 3
_ENDS = range(_START, _START + _STEPS)


def long_context(side: StockSide, **options: Any) -> float:
    subject, ids = side.subject, side.subject.prompt.long_ids
    right = subject.long[:, _START - 1 : _ENDS[-1]]
    # Dynamic RoPE and LongRoPE rotate by the length of the whole sequence, so each step has a right answer of its own.
    is_by_length = subject.error(subject.long[:, : subject.right.shape[1]], subject.right) > TOLERANCE
    if is_by_length:
        _go_back_to_short(subject)
        right = subject.uncached(subject.prompt, ids[:, :_START])[:, -1:]
    subject.forget()
    found = scores_along(subject, ids, _START, _STEPS, **(options or side.given(side.new_cache())))[0]
    if not is_by_length:
        return subject.error(found, right)
    if (error := subject.error(found[:, :1], right)) >= TOLERANCE:
        return error
    # Most models keep each key as it was first rotated. That is by design, so a plain loop over the cache is right.
    looped = None if renews_its_keys(subject.model) else _in_a_loop(subject, right)
    if looped is not None and (error := subject.error(found, looped)) < TOLERANCE:
        return error
    _go_back_to_short(subject)
    error = subject.error(
        found, torch.stack([subject.uncached(subject.prompt, ids[:, :end])[:, -1] for end in _ENDS], 1)
    )
    if error >= TOLERANCE and looped is None and not renews_its_keys(subject.model):
        raise InconclusiveError(
            "its RoPE depends on the length, and no hand-written loop gives an answer to compare with"
        )
    return error


def _go_back_to_short(subject: Subject) -> None:
    """Dynamic RoPE returns to its first frequencies only on a short sequence."""
    subject.uncached(subject.prompt)
    subject.forget()


def renews_its_keys(model: Any) -> bool:
    """A model that has a setting for its trained length, or reads it in `generate`, is meant to cross that length."""
    prepare = getattr(inspect.unwrap(getattr(model, "prepare_inputs_for_generation", print)), "__code__", None)
    names = inspect.signature(type(text_config(model.config))).parameters
    return ORIGINAL_LIMIT in (*names, *(prepare.co_names if prepare else ()))


def _in_a_loop(subject: Subject, first: Tensor) -> Tensor | None:
    """A loop counts only if it is right on its last step before the limit, whose logits are `first`."""
    prompt = replace(subject.prompt, ids=subject.prompt.long_ids)
    for side in (StockSide(subject), ShimmedSide(subject)):
        _go_back_to_short(subject)
        with suppress(Exception):
            cache, found = side.run(side.new_cache(), prompt, 0, _START - 1)[1], []
            for end in _ENDS:
                logits, cache = side.run(cache, prompt, end - 1, end)
                found.append(logits)
            if subject.error(found[0], first) < TOLERANCE:
                return torch.cat(found, 1)
    return None
