"""SnapKV (Li et al., 2024) as a policy for `kvcompat.compress`.

with kvcompat.compress(model, snapkv(budget=1024)):
    model.generate(...)
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kvcompat import AttentionStep


def snapkv(budget: int, window: int = 32, pooling: int = 5) -> Callable[[AttentionStep], Tensor | None]:
    """After the prompt, each head keeps its last `window` tokens and those they attend to most, `budget` in all."""
    if not 0 < window < budget:
        raise ValueError(f"window must be from 1 to budget - 1, not {window} with a budget of {budget}")
    if pooling < 1 or pooling % 2 == 0:
        raise ValueError(f"pooling must be odd and positive, not {pooling}")

    def policy(step: AttentionStep) -> Tensor | None:
        batch, kv_heads, tokens, _ = step.keys.shape
        if not step.is_prefill or tokens <= budget:
            return None
        slots = torch.arange(tokens, device=step.keys.device)
        # Query heads that share keys vote together.
        votes = step.weights(last=window).sum(2).unflatten(1, (kv_heads, -1)).sum(2)[..., :-window]
        # Pooling keeps the neighbours of an important token too.
        pooled = torch.nn.functional.avg_pool1d(votes, pooling, stride=1, padding=pooling // 2)
        best = pooled.masked_fill(step.is_padding[..., :-window], -1).topk(budget - window).indices
        return torch.cat([best.sort().values, slots[-window:].expand(batch, kv_heads, -1)], -1)

    return policy
