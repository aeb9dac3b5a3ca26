"""StreamingLLM's eviction (Xiao et al., 2023) as a policy for `kvcompat.compress`.

with kvcompat.compress(model, streaming_llm(recent=1020)):
    model.generate(...)

Tokens keep their true positions, so unlike the paper's method this does not go past the model's context length.
"""

from collections.abc import Callable

from torch import Tensor

from kvcompat import AttentionStep


def streaming_llm(recent: int, sinks: int = 4) -> Callable[[AttentionStep], Tensor | None]:
    """At every step, each row keeps its first `sinks` tokens and its last `recent` ones."""
    if recent < 1 or sinks < 0:
        raise ValueError(f"recent must be 1 or more and sinks 0 or more, not {recent} and {sinks}")

    def policy(step: AttentionStep) -> Tensor | None:
        if step.keys.shape[2] <= sinks + recent:
            return None
        is_real = ~step.is_padding
        rank = is_real.cumsum(-1)
        wanted = is_real & ((rank <= sinks) | (rank > rank[..., -1:] - recent))
        # A row that is still short fills up with padding, which stays masked.
        return wanted.int().topk(sinks + recent).indices.sort().values

    return policy
