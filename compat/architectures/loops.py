"""Checks in a hand-written loop. Each returns its largest error."""

import itertools
from typing import Any

import torch

from .. import shims
from ..differential.sizes import WINDOW
from .outcomes import AbsentError, InconclusiveError
from .prompts import Prompt
from .sides import ShimmedSide, StockSide

SHORT, LONG = WINDOW - 2, WINDOW + 3  # Prompts that end inside the window, and beyond it.
_BOTH = [0, 1]


def feed(side: StockSide, cache: Any, start: int, ends: list[int], rows: list[int] = _BOTH) -> tuple[float, Any]:
    """Feed the text from `start`, in chunks that stop at `ends`. 0 takes in an image before the text."""
    subject, errors = side.subject, []
    prompt, lead = subject.prompt.rows(rows), subject.prompt.lead
    for first, stop in itertools.pairwise([start and lead + start, *(lead + end for end in ends)]):
        logits, cache = side.run(cache, prompt, first, stop)
        errors.append(subject.error(logits, subject.right[rows, first:stop]))
    return max(errors), cache


def filled(side: StockSide, tokens: int = SHORT, prompt: Prompt | None = None) -> Any:
    prompt = prompt or side.subject.prompt
    return side.run(side.new_cache(), prompt, 0, prompt.lead + tokens)[1]


def decode(side: StockSide) -> float:
    return feed(side, side.new_cache(), 0, [*range(SHORT, WINDOW + 2)])[0]


def continuation(side: StockSide) -> float:
    return feed(side, side.new_cache(), 0, [SHORT, LONG, LONG + 3, LONG + 4])[0]


def reorder(side: StockSide) -> float:
    rows = [1, 0, 1] if isinstance(side, ShimmedSide) else [1, 0]  # Only the shims promise another size of batch.
    return feed(side, side.reorder(filled(side), rows), SHORT, [SHORT + 1, SHORT + 2], rows)[0]


def reset(side: StockSide) -> float:
    side.reset(cache := filled(side, SHORT + 1, side.subject.prompt.rows([1, 0])))
    return feed(side, cache, 0, [SHORT, SHORT + 1])[0]


def copy(side: StockSide) -> float:
    twin = side.copy(cache := filled(side))
    return max(feed(side, each, SHORT, [SHORT + 1])[0] for each in (cache, twin))


def truncate(side: StockSide) -> float:
    side.remove_last(cache := filled(side), 2)
    return feed(side, cache, SHORT - 2, [SHORT - 1, SHORT])[0]


def eviction(side: StockSide) -> float:
    """Dropping tokens from the middle must give what masking them gives."""
    if not isinstance(side, ShimmedSide):
        raise AbsentError("transformers has no way to evict tokens")
    subject, tokens = side.subject, SHORT - 1
    prompt, end = subject.prompt, subject.prompt.lead + tokens
    kept = [0, end - 1]
    side.keep(cache := filled(side, tokens), kept)
    logits = torch.cat(
        [side.run(cache, prompt, first, stop)[0] for first, stop in ((end, end + 1), (end + 1, end + 3))], 1
    )
    return subject.error(logits, _with_masked_past(side, end, kept))


def _with_masked_past(side: StockSide, end: int, kept: list[int]) -> Any:
    subject, logits = side.subject, []
    cache, ids = filled(side, end - subject.prompt.lead), subject.prompt.ids
    mask = torch.zeros_like(ids)
    mask[:, kept] = mask[:, end:] = 1
    # OPT counts positions along the mask unless it is told them.
    counts_along_mask = not subject.prompt.image and "position_ids" in subject.parameters
    for token in range(end, end + 3):
        inputs = {"attention_mask": mask[:, : token + 1]}
        if counts_along_mask:
            inputs["position_ids"] = torch.full_like(ids[:, :1], token)
        logits.append(shims.forward(subject.model, cache, ids[:, token : token + 1], **inputs).logits)
    found = torch.cat(logits, 1)
    if subject.error(found, subject.right[:, end : end + 3]) < 0.02:
        raise InconclusiveError("masking tokens changes too little to tell right from wrong")
    return found
