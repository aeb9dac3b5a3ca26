"""Checks with no cache: a row gives the same logits alone and in a batch, padded or not, under either attention."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..differential.sizes import LONG, PADDED, PLAIN
from .outcomes import AbsentError
from .prompts import PADDING, Prompt
from .shrinking import PAD
from .sides import StockSide
from .subject import TOLERANCE, Subject


def default_attention(side: StockSide) -> float:
    subject, eager = side.subject, side.subject.eager
    error = subject.error(subject.right, eager.right)
    if eager is not subject:
        with suppress(AbsentError):
            error = max(error, subject.error(padded_logits(subject, [0, 1]), padded_logits(eager, [0, 1])))
    return error


def unpadded(side: StockSide) -> float:
    subject = side.subject
    return subject.error(subject.uncached(subject.prompt.rows([1])), subject.right[1:])


def padded_batch(side: StockSide) -> float:
    return _padding_error(side.subject, [0, 1])


def padded_row(side: StockSide) -> float:
    return _padding_error(side.subject, [0])


def _padding_error(subject: Subject, rows: list[int]) -> float:
    """A model with absolute positions may count them along the mask, or leave that to its caller."""
    right = subject.right[rows]
    error = subject.error(padded_logits(subject, rows), right)
    if error >= TOLERANCE and "position_ids" in subject.parameters and not subject.prompt.source:
        with suppress(Exception):  # Some take positions in another shape.
            error = min(error, subject.error(padded_logits(subject, rows, with_positions=True), right))
    return error


def padded_ids(prompt: Prompt) -> Tensor:
    """The first row is padded on the left, and the second on the right."""
    widths = (PADDING, 0), (0, PADDING)
    return torch.stack([pad(row, width, value=PAD) for row, width in zip(prompt.ids, widths, strict=False)])


def padded_logits(subject: Subject, rows: list[int], *, with_positions: bool = False) -> Tensor:
    """Give the logits of the real tokens."""
    prompt = subject.prompt.rows(rows)
    if prompt.source:
        return subject.uncached(prompt.with_padded_source())
    ids = padded_ids(prompt)
    mask = ids != PAD
    positions = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)} if with_positions else {}
    logits = subject.uncached(prompt, ids, attention_mask=mask.long(), **positions)
    return logits[mask].unflatten(0, (len(rows), -1)) if logits.shape[:2] == mask.shape else logits.new_tensor(math.nan)


COMPARED_PASSES: dict[str, Callable[[Subject], Tensor]] = {
    PLAIN: lambda subject: subject.right,
    PADDED: lambda subject: padded_logits(subject, [0, 1]),
    LONG: lambda subject: subject.long,
}


def logits_of(subject: Subject, passes: dict[str, Callable[[Subject], Tensor]] = COMPARED_PASSES) -> dict[str, Tensor]:
    """Leave out a pass that raises, which the checks report."""
    found = {}
    for name, run in passes.items():
        with suppress(Exception):
            subject.forget()
            found[name] = run(subject)
    return found
