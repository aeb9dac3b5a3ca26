"""Policies that are hard on the hooks."""

from typing import Any

from torch import Tensor

from ..testing.weights import seeded


def scattered(step: Any) -> Tensor | None:
    """After the prompt keep other slots in each row and head, out of order, and another number in each layer.

    It ignores the values, so float16 chooses as the oracle does. Padding is kept as often as anything else.
    """
    batch, heads, tokens, _ = step.keys.shape
    return seeded(f"kept/{step.layer}", batch, heads, tokens).topk(6 - step.layer).indices if step.is_prefill else None


def shared(step: Any) -> list[int] | None:
    """Keep the same slots everywhere. In a padded row the first two are padding."""
    return [0, 2, 5, 7] if step.is_prefill else None


def at_every_step(step: Any) -> Tensor | None:
    """Keep other slots in each head. The first layer begins late, so at first only later ones are short."""
    _, heads, tokens, _ = step.keys.shape
    if step.layer == 0 and step.is_prefill:
        return None
    return seeded(f"each/{step.layer}/{tokens}", 1, heads, tokens).topk(5 + step.layer).indices


def by_content(step: Any) -> Tensor:
    """Let the newest token decide, so that the beams of one prompt keep different amounts of padding."""
    groups = step.queries.shape[1] // step.keys.shape[1]
    scores = (step.keys * step.queries[:, ::groups, -1:]).sum(-1).masked_fill(step.is_padding, 0)
    return scores.topk(step.keys.shape[2] - 2).indices
