"""The oracle for an eviction: whole passes with no cache, in which the evicted tokens are masked."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .reference import reference_forward
from .weights import KV_HEADS, LAYERS, PAD


class _Step(NamedTuple):
    layer: int
    queries: Tensor
    keys: Tensor
    values: Tensor
    is_prefill: bool
    is_padding: Tensor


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
    for first, stop in itertools.pairwise([0, *ends]):
        so_far = [hidden[:, :, :stop, :stop] for hidden in hidden_keys]
        trace = reference_forward(family, ids[:, :stop], positions=positions[:, :stop], hidden_keys=so_far)
        for layer, (pair, queries) in enumerate(zip(trace.layers, trace.queries, strict=True)):
            alive = torch.cat([held[layer], columns[:, :, first:stop]], 2)
            keys, values = (tensor.take_along_dim(alive[..., None], 2) for tensor in pair)
            kept = policy(_Step(layer, queries[:, :, first:], keys, values, first == 0, is_padding.gather(2, alive)))
            if kept is not None:
                alive = alive.gather(2, torch.as_tensor(kept, device=ids.device).expand(batch, KV_HEADS, -1))
            held[layer] = alive
            is_gone = (columns < stop).scatter(2, alive, False)
            hidden_keys[layer][:, :, stop:] |= is_gone[:, :, None]
    return trace.logits
