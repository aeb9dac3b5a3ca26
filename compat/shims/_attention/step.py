"""What a callback or a policy is told about one layer's attention."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class AttentionStep:
    """One layer in one forward pass. Queries and keys are after RoPE. Do not change the tensors in place."""

    layer: int
    queries: Tensor = field(repr=False)  # [batch, heads, new_tokens, head_dim]
    keys: Tensor = field(repr=False)  # [batch, kv_heads, tokens, head_dim]; the new tokens come last.
    values: Tensor = field(repr=False)
    is_prefill: bool  # The cache was empty before this pass.
    _padding: Tensor | str | None = field(default=None, repr=False)  # A string says why it is unknown.

    @property
    def is_padding(self) -> Tensor:
        """Which keys the attention mask hides, as [batch, kv_heads, tokens]."""
        if isinstance(self._padding, str):
            raise ValueError(self._padding)
        if self._padding is None:
            return torch.zeros(self.keys.shape[:3], dtype=torch.bool, device=self.keys.device)
        return self._padding.expand(self.keys.shape[:3])


def kept_indices(chosen: object, step: AttentionStep) -> Tensor:
    """Check what a policy returned, and give it as [batch, kv_heads, kept]."""
    batch, heads, tokens, _ = step.keys.shape
    what = f"layer {step.layer}: the policy's indices"
    try:
        indices = torch.as_tensor(chosen)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{what} must be a tensor or a list of integers, not this {type(chosen).__name__}") from error
    if indices.ndim not in (1, 3) or any(
        n not in (1, m) for n, m in zip(indices.shape[:-1], (batch, heads), strict=False)
    ):
        raise ValueError(f"{what} must have shape [kept] or [{batch}, {heads}, kept], not {list(indices.shape)}")
    if not indices.numel():
        raise ValueError(f"{what} must keep at least one token")
    if indices.dtype == torch.bool or indices.is_floating_point() or indices.is_complex():
        raise TypeError(f"{what} must be integers, not {indices.dtype}")
    ordered = indices.long().sort(-1).values
    # On CUDA an index out of range is a device assertion that ends the process.
    lowest, highest, repeats = torch.stack([ordered.min(), ordered.max(), (ordered.diff() == 0).sum()]).tolist()
    if lowest < 0 or highest >= tokens:
        raise IndexError(f"{what} include {lowest if lowest < 0 else highest}, out of range for {tokens} stored tokens")
    if repeats:
        raise ValueError(f"{what} repeat a token, which would get twice its attention")
    return indices.to(step.keys.device, torch.long).expand(batch, heads, -1)
