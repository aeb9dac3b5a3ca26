"""Ada-KV (Feng et al., 2024) over SnapKV's scores, as a policy for `kvcompat.compress`.

with kvcompat.compress(model, adakv(budget=1024)):
    model.generate(...)
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kvcompat import AttentionStep


def adakv(
    budget: int, window: int = 32, pooling: int = 5, floor: float = 0.2
) -> Callable[[AttentionStep], Tensor | None]:
    """After the prompt, a layer's heads share `budget` tokens a head. Each is sure of the part `floor` of that."""
    if not 0 < window < budget:
        raise ValueError(f"window must be from 1 to budget - 1, not {window} with a budget of {budget}")
    if pooling < 1 or pooling % 2 == 0 or not 0 <= floor <= 1:
        raise ValueError(f"pooling must be odd and positive and floor from 0 to 1, not {pooling} and {floor}")

    def policy(step: AttentionStep) -> Tensor | None:
        kv_heads, tokens = step.keys.shape[1:3]
        if not step.is_prefill or tokens <= budget:
            return None
        votes = step.weights(last=window).sum(2).unflatten(1, (kv_heads, -1)).sum(2)[..., :-window]
        pooled = torch.nn.functional.avg_pool1d(votes, pooling, stride=1, padding=pooling // 2)
        scores = torch.nn.functional.pad(pooled, (0, window), value=torch.inf).masked_fill(step.is_padding, -1)
        scores = scores.scatter(2, scores.topk(int(budget * floor)).indices, torch.inf)
        best = scores.flatten(1).topk(budget * kv_heads).indices
        return torch.zeros_like(scores, dtype=torch.bool).flatten(1).scatter(1, best, True).view_as(scores)

    return policy
