"""H2O, the heavy-hitter oracle (Zhang et al., 2023), as a policy for `kvcompat.compress`.

with kvcompat.compress(model, h2o(heavy=512, recent=512)):
    model.generate(...)

It needs every query's weights, so a long prompt takes as much memory as under eager attention.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kvcompat import AttentionStep


def h2o(heavy: int, recent: int) -> Callable[[AttentionStep], Tensor | None]:
    """At every step, each head keeps its last `recent` tokens and the `heavy` others that have had most attention."""
    if heavy < 0 or recent < 1:
        raise ValueError(f"heavy must be 0 or more and recent 1 or more, not {heavy} and {recent}")

    def policy(step: AttentionStep) -> Tensor | None:
        kv_heads, tokens = step.keys.shape[1:3]
        # Query heads that share keys vote together. The state follows each token through evictions and beams.
        votes = step.weights().sum(2).unflatten(1, (kv_heads, -1)).sum(2)
        step.state["h2o"] = totals = votes + step.state.get("h2o", 0)
        if tokens <= heavy + recent:
            return None
        is_real = ~step.is_padding
        is_recent = is_real.flip(-1).cumsum(-1).flip(-1) <= recent
        ranks = totals.masked_fill(is_recent, torch.inf).masked_fill(step.is_padding, -1)
        return ranks.topk(heavy + recent).indices.sort().values

    return policy
