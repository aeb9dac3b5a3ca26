"""How one layer turns queries and keys into weights, in one form for every release and back end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Given a number of last queries, which keys each may see: [batch or 1, kv_heads or 1, queries, keys].
Visibility = Callable[[int], Tensor]


class StockAttention(NamedTuple):
    """For the probe: the layer, and its own function for other queries, keys and values of the same shapes."""

    attention: Any
    is_stored: bool
    run: Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(slots=True, eq=False)
class Scoring:
    visible: Visibility
    softcap: float | None = None
    sinks: Tensor | None = None
    stock: StockAttention | None = None
    unread: set[str] = field(default_factory=set)  # What a replacement has to look at, and so far has not.


def is_allowed(mask: Tensor) -> Tensor:
    """Read a four-dimensional mask, of booleans or of numbers to add."""
    return mask if mask.dtype == torch.bool else mask == 0


def causal(new: int, tokens: int, device: torch.device, window: int | None = None) -> Tensor:
    visible = torch.ones(new, tokens, dtype=torch.bool, device=device).tril_(tokens - new)
    return (visible if window is None else visible.triu_(tokens - new - window + 1))[None, None]


def unknown(reason: str) -> Visibility:
    def visible(last: int) -> Tensor:
        raise ValueError(f"it is not known which keys each query sees, since {reason}")

    return visible


def visibility(mask: object, keys: Tensor, hidden: Tensor | None, window: int | None = None) -> Visibility:
    """`mask` is what the back end gets. Where that is None or has two axes, causality and `window` go unsaid."""
    tokens, device = keys.shape[2], keys.device
    if mask is not None and not (isinstance(mask, Tensor) and mask.ndim in (2, 4) and mask.shape[-1] >= tokens):
        return unknown("the mask of this back end cannot be read")

    def visible(last: int) -> Tensor:
        if isinstance(mask, Tensor) and mask.ndim == 4:
            rows = mask[:, :, -last:, :tokens]
            allowed = is_allowed(rows)
            if rows.dtype != torch.bool and not (allowed | (rows <= -1e4)).all():
                return unknown("the mask adds to the scores of keys that it does not hide")(last)
            return _without(allowed.expand(-1, -1, last, -1), hidden)
        if isinstance(mask, Tensor) and hidden is None:
            return _without(causal(last, tokens, device, window), mask[:, None, -tokens:] == 0)
        return _without(causal(last, tokens, device, window), hidden)

    return visible


def unless_packed(visible: Visibility, positions: Tensor | None) -> Visibility:
    """With no mask, FlashAttention begins a new sequence wherever the positions start again."""

    def checked(last: int) -> Tensor:
        if positions is not None and (positions.diff() < 0).any():
            return unknown("several sequences are packed into one row")(last)
        return visible(last)

    return checked


def _without(visible: Tensor, hidden: Tensor | None) -> Tensor:
    """What a padding token sees differs by release. Here it sees nothing."""
    if hidden is None:
        return visible
    if visible.shape[1] > hidden.shape[1] > 1:
        visible = visible[:, :: visible.shape[1] // hidden.shape[1]]
    return visible & ~hidden[:, :, None] & ~hidden[:, :, -visible.shape[2] :, None]


def of_kept(visible: Visibility, indices: Tensor, hidden: Tensor | None) -> Visibility:
    def kept(last: int) -> Tensor:
        found = visible(last).take_along_dim(indices[:, :, None], 3)
        return found if hidden is None else found & ~hidden[:, :, None]

    return kept


def for_heads(flags: Tensor, heads: int) -> Tensor:
    """Give each query head the flags of its keys. One set for all heads stays one."""
    return flags if flags.shape[1] == 1 else flags.repeat_interleave(heads // flags.shape[1], 1)


def weights(scoring: Scoring, queries: Tensor, keys: Tensor, scale: float) -> Tensor:
    batch, heads, last, _ = queries.shape
    visible = for_heads(scoring.visible(last), heads)
    # Heads that share keys go through one product, so that the keys are not copied for each.
    grouped = queries.float().reshape(batch, keys.shape[1], -1, queries.shape[3]) * scale
    scores = (grouped @ keys.float().mT).float().view(batch, heads, last, -1)
    if scoring.softcap is not None:
        scores = (scores / scoring.softcap).tanh() * scoring.softcap
    scores = scores.masked_fill_(~visible, torch.finfo(scores.dtype).min)
    if scoring.sinks is None:
        found = scores.softmax(-1)
    else:
        sinks = scoring.sinks.float().view(1, -1, 1, 1).expand(batch, heads, last, 1)
        found = torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]
    sees_any = visible.any(-1, keepdim=True)
    return found if sees_any.all() else found * sees_any
