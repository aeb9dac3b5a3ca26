"""The oracle for an eviction: whole passes with no cache, in which the evicted tokens are masked."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .reference import reference_forward
from .weights import HEAD_DIM, HEADS, KV_HEADS, LAYERS, PAD


class _Step(NamedTuple):
    layer: int
    queries: Tensor
    keys: Tensor
    values: Tensor
    is_prefill: bool
    is_padding: Tensor
    positions: Tensor
    state: dict[str, Tensor]
    scale: float = HEAD_DIM**-0.5

    def weights(self, last: int | None = None) -> Tensor:
        new, group = self.queries.shape[2], torch.arange(HEADS, device=self.keys.device) // (HEADS // KV_HEADS)
        hidden = self.is_padding[:, :, None] | (self.positions[:, :, None] > self.positions[:, :, -new:, None])
        hidden = hidden | self.is_padding[:, :, -new:, None]
        scores = (self.queries @ self.keys[:, group].mT * self.scale).masked_fill(hidden[:, group], -torch.inf)
        return scores.softmax(-1).nan_to_num()[:, :, -(last or new) :]


def evicted_logits(
    family: str, ids: Tensor, ends: Sequence[int], policy: Callable[[Any], Any], mask: Tensor | None = None
) -> Tensor:
    """Return the logits of a tiny model that takes `ids` in chunks stopping at `ends`, under `compress(policy)`.

    Without `mask`, the PAD tokens are the padding.
    """
    is_real = ids != PAD if mask is None else mask.bool()
    (batch, total), positions = ids.shape, (is_real.cumsum(1) - 1).clamp(min=0)
    is_padding = ~is_real[:, None].expand(batch, KV_HEADS, total)
    hidden_keys = [is_padding[:, :, None].repeat(1, 1, total, 1) for _ in range(LAYERS)]
    columns = torch.arange(total, device=ids.device).expand(batch, KV_HEADS, total)
    held = [columns[:, :, :0]] * LAYERS
    states: list[dict[str, Tensor]] = [{} for _ in range(LAYERS)]  # With an entry for every token of the sequence.
    for first, stop in itertools.pairwise([0, *ends]):
        so_far = [hidden[:, :, :stop, :stop] for hidden in hidden_keys]
        trace = reference_forward(family, ids[:, :stop], positions=positions[:, :stop], hidden_keys=so_far)
        for layer, (pair, queries) in enumerate(zip(trace.layers, trace.queries, strict=True)):
            alive = torch.cat([held[layer], columns[:, :, first:stop]], 2)
            keys, values = (_of_tokens(tensor, alive) for tensor in pair)
            is_hidden = hidden_keys[layer][:, :, first].gather(2, alive)
            state = {name: _of_tokens(tensor, alive) for name, tensor in states[layer].items()}
            kept = policy(_Step(layer, queries[:, :, first:], keys, values, first == 0, is_hidden, alive, state))
            states[layer] = {name: _spread(tensor, alive, total) for name, tensor in state.items()}
            held[layer], is_seen = _after(kept, alive, is_hidden)
            is_gone = (columns < stop).scatter(2, held[layer], ~is_seen)
            hidden_keys[layer][:, :, stop:] |= is_gone[:, :, None]
    return trace.logits


def _after(kept: Any, alive: Tensor, is_hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Return the tokens that the next step shows, and which of them attention sees."""
    if kept is None:
        return alive, ~is_hidden
    kept = torch.as_tensor(kept, device=alive.device).expand(*alive.shape[:2], -1)
    if kept.dtype != torch.bool:
        return alive.gather(2, kept), ~is_hidden.gather(2, kept)
    if (kept | is_hidden).all():
        return alive, ~is_hidden
    is_seen = kept & ~is_hidden
    slots = is_seen.int().argsort(dim=2, stable=True)[:, :, -int(is_seen.sum(2).max()) :]
    return alive.gather(2, slots), is_seen.gather(2, slots)


def _indices(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens[(..., *[None] * (like.ndim - 3))].expand(*tokens.shape, *like.shape[3:])


def _of_tokens(tensor: Tensor, tokens: Tensor) -> Tensor:
    return tensor.gather(2, _indices(tokens, tensor))


def _spread(tensor: Tensor, tokens: Tensor, total: int) -> Tensor:
    return tensor.new_zeros(*tensor.shape[:2], total, *tensor.shape[3:]).scatter(2, _indices(tokens, tensor), tensor)
