"""Checks what a policy or a replacement gives back."""

import torch
from torch import Tensor

from .step import AttentionStep, as_choice, fits, kept_indices


def kept_slots(chosen: object, step: AttentionStep) -> tuple[Tensor, Tensor | None] | None:
    """Return the slots to store, and which of them only fill up a shorter head. None means that nothing changes."""
    choice = as_choice(chosen, f"layer {step.layer}: the policy's indices")
    if choice.dtype == torch.bool:
        return _slots_of_mask(choice, step)
    indices = kept_indices(choice, step)
    return None if indices.shape[2] == step.keys.shape[2] else (indices, None)


def _slots_of_mask(mask: Tensor, step: AttentionStep) -> tuple[Tensor, Tensor | None] | None:
    batch, heads, tokens, _ = step.keys.shape
    what = f"layer {step.layer}: the policy's mask"
    if not fits(mask, batch, heads) or mask.shape[-1] != tokens:
        raise ValueError(f"{what} must have shape [{tokens}] or [{batch}, {heads}, {tokens}], not {list(mask.shape)}")
    mask = mask.to(step.keys.device).expand(batch, heads, tokens)
    if mask.all() or (mask | step.is_padding).all():
        return None
    mask = mask & ~step.is_padding
    shortest, longest = torch.stack(mask.sum(2).aminmax()).tolist()
    if not longest:
        raise ValueError(f"{what} must keep at least one token that is not padding")
    # A shorter head is filled up on the left, as a shorter row is, so that heads of one length share a mask.
    indices = mask.to(torch.uint8).argsort(dim=2, stable=True)[:, :, -longest:]
    return indices, None if shortest == longest else ~mask.gather(2, indices)


def check_state(step: AttentionStep) -> None:
    for name, value in step.state.items():
        if not isinstance(value, Tensor) or value.shape[:3] != step.keys.shape[:3]:
            found = list(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise ValueError(
                f"layer {step.layer}: step.state[{name!r}] must be a tensor whose shape begins with "
                f"{list(step.keys.shape[:3])}, as that of step.keys does, not {found}"
            )


def checked_output(output: object, step: AttentionStep) -> Tensor:
    shape = [*step.queries.shape[:3], step.values.shape[3]]
    if not isinstance(output, Tensor) or list(output.shape) != shape:
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(
            f"layer {step.layer}: attend must return {shape}, for [batch, heads, new_tokens, head_dim], not {found}"
        )
    return output.to(step.queries.dtype)
