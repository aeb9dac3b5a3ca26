"""A block-sparse prefill, as in MInference (Jiang et al., 2024), for `kvcompat.replace_attention`.

with kvcompat.replace_attention(model, block_sparse(block=64, blocks=100)):
    model.generate(...)

It shows the method in plain torch. Only a sparse kernel in place of the last line would make it fast.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kvcompat import AttentionStep


def block_sparse(block: int, blocks: int) -> Callable[[AttentionStep], Tensor | None]:
    """In the prompt, each block of queries attends to `blocks` blocks of keys: its own, and the best earlier ones."""
    if block < 1 or blocks < 1:
        raise ValueError(f"block and blocks must be 1 or more, not {block} and {blocks}")

    def attend(step: AttentionStep) -> Tensor | None:
        if not step.is_prefill:
            return None
        heads, tokens = step.queries.shape[1:3]
        keys, values = (tensor.repeat_interleave(heads // tensor.shape[1], 1) for tensor in (step.keys, step.values))
        # Blocks are counted from a row's first real token: [batch, 1, tokens], and [batch, 1, blocks, tokens].
        is_real = ~step.is_padding[:, :1]
        block_of = (is_real.cumsum(-1) - 1).clamp(min=0) // block
        numbers = torch.arange(-(-tokens // block), device=keys.device)
        members = ((block_of[:, :, None] == numbers[:, None]) & is_real[:, :, None]).float()
        means = members / members.sum(-1, keepdim=True).clamp(min=1)
        scores = (means @ step.queries.float()) @ (means @ keys.float()).mT
        scores = scores.masked_fill(numbers > numbers[:, None], -torch.inf)
        best = scores.masked_fill(numbers == numbers[:, None], torch.inf).topk(min(blocks, len(numbers))).indices
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter(3, best, True)
        by_token = chosen.take_along_dim(block_of[..., None], 2).take_along_dim(block_of[:, :, None], 3)
        mask = step.mask & (by_token | ~is_real[..., None])
        return torch.nn.functional.scaled_dot_product_attention(step.queries, keys, values, mask, scale=step.scale)

    return attend
