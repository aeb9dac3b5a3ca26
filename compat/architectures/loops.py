"""Checks in a hand-written loop. Each returns its largest error."""

import itertools
from typing import Any

import torch

from .. import shims
from .prompts import Prompt
from .shrinking import WINDOW
from .subject import NoEvidenceError
from .ways import AbsentError, Shimmed, Stock

SHORT, LONG = WINDOW - 2, WINDOW + 3  # Prompts that end inside the window, and beyond it.
_BOTH = [0, 1]


def feed(way: Stock, cache: Any, start: int, ends: list[int], rows: list[int] = _BOTH) -> tuple[float, Any]:
    """Feed the text from `start`, in chunks that stop at `ends`. 0 takes in an image before the text."""
    subject, errors = way.subject, []
    prompt, lead = subject.prompt.rows(rows), subject.prompt.lead
    for first, stop in itertools.pairwise([start and lead + start, *(lead + end for end in ends)]):
        logits, cache = way.run(cache, prompt, first, stop)
        errors.append(subject.error(logits, subject.right[rows, first:stop]))
    return max(errors), cache


def filled(way: Stock, tokens: int = SHORT, prompt: Prompt | None = None) -> Any:
    prompt = prompt or way.subject.prompt
    return way.run(way.new_cache(), prompt, 0, prompt.lead + tokens)[1]


def decode(way: Stock) -> float:
    return feed(way, way.new_cache(), 0, [*range(SHORT, WINDOW + 2)])[0]


def continuation(way: Stock) -> float:
    return feed(way, way.new_cache(), 0, [SHORT, LONG, LONG + 3, LONG + 4])[0]


def reorder(way: Stock) -> float:
    rows = [1, 0, 1] if isinstance(way, Shimmed) else [1, 0]  # Only the shims promise another size of batch.
    return feed(way, way.reorder(filled(way), rows), SHORT, [SHORT + 1, SHORT + 2], rows)[0]


def reset(way: Stock) -> float:
    way.reset(cache := filled(way, SHORT + 1, way.subject.prompt.rows([1, 0])))
    return feed(way, cache, 0, [SHORT, SHORT + 1])[0]


def copy(way: Stock) -> float:
    twin = way.copy(cache := filled(way))
    return max(feed(way, each, SHORT, [SHORT + 1])[0] for each in (cache, twin))


def truncate(way: Stock) -> float:
    way.remove_last(cache := filled(way), 2)
    return feed(way, cache, SHORT - 2, [SHORT - 1, SHORT])[0]


def eviction(way: Stock) -> float:
    """Dropping tokens from the middle must give what masking them gives."""
    if not isinstance(way, Shimmed):
        raise AbsentError("transformers has no way to evict tokens")
    subject, tokens = way.subject, SHORT - 1
    prompt, end = subject.prompt, subject.prompt.lead + tokens
    kept = [0, end - 1]
    way.keep(cache := filled(way, tokens), kept)
    logits = torch.cat(
        [way.run(cache, prompt, first, stop)[0] for first, stop in ((end, end + 1), (end + 1, end + 3))], 1
    )
    return subject.error(logits, _with_masked_past(way, end, kept))


def _with_masked_past(way: Stock, end: int, kept: list[int]) -> Any:
    subject, logits = way.subject, []
    cache, ids = filled(way, end - subject.prompt.lead), subject.prompt.ids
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
        raise NoEvidenceError("masking tokens changes too little to tell right from wrong")
    return found
