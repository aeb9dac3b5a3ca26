"""What a callback, a policy or a replacement is told about one layer's attention."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from . import scoring
from .rope import Rope
from .scoring import Scoring


@dataclass(frozen=True, eq=False)
class AttentionStep:
    """One layer in one forward pass. Queries and keys are after RoPE. Do not change the tensors in place."""

    layer: int
    queries: Tensor = field(repr=False)  # [batch, heads, new_tokens, head_dim]
    keys: Tensor = field(repr=False)  # [batch, kv_heads, tokens, head_dim]; the new tokens come last.
    values: Tensor = field(repr=False)
    is_prefill: bool  # The cache was empty before this pass.
    _padding: Tensor | str | None = field(default=None, repr=False)  # A string says why it is unknown.
    # Tensors of [batch, kv_heads, tokens, ...] that follow evictions and beams. New tokens come with zeros.
    state: dict[str, Tensor] = field(default_factory=dict, repr=False)
    _scale: float | None = field(default=None, repr=False)
    _scoring: Scoring | None = field(default=None, repr=False)
    _places: Tensor | str | None = field(default=None, repr=False)  # Of the first keys. The others end the sequence.
    _seen: int | None = field(default=None, repr=False)  # The length of the sequence.
    _rope: Rope | None = field(default=None, repr=False)
    cache: Any = field(default=None, repr=False)  # None if the pass has none.

    @property
    def queries_before_rope(self) -> Tensor:
        """`queries` with RoPE undone."""
        return self._known_rope.queries(self.queries)

    @property
    def keys_before_rope(self) -> Tensor:
        """`keys` with RoPE undone, the stored ones too."""
        return self._known_rope.keys(self.queries, self.keys, self.positions, self._seen or self.keys.shape[2])

    @property
    def _known_rope(self) -> Rope:
        if self._rope is None:
            raise ValueError("RoPE can be undone only in a step that a hook has made")
        return self._rope

    @property
    def is_padding(self) -> Tensor:
        """Which keys are hidden from every query, as [batch, kv_heads, tokens]."""
        if isinstance(self._padding, str):
            raise ValueError(self._padding)
        if self._padding is None:
            return torch.zeros(self.keys.shape[:3], dtype=torch.bool, device=self.keys.device)
        return self._padding.expand(self.keys.shape[:3])

    @property
    def positions(self) -> Tensor:
        """Each key's index in the sequence, padding included, as [batch, kv_heads, tokens]."""
        if isinstance(self._places, str):
            raise ValueError(self._places)
        batch, heads, tokens, _ = self.keys.shape
        seen, known = self._seen or tokens, 0 if self._places is None else self._places.shape[2]
        last = torch.arange(seen - tokens + known, seen, device=self.keys.device).expand(batch, heads, -1)
        return last if self._places is None else torch.cat([self._places, last], 2)

    @property
    def scale(self) -> float:
        """What the product of a query and a key is multiplied by."""
        return float(self.queries.shape[3] ** -0.5 if self._scale is None else self._scale)

    @property
    def softcap(self) -> float | None:
        """If it is set, a score becomes `softcap * tanh(score / softcap)`."""
        self._rules.unread.discard("softcap")
        return self._rules.softcap

    @property
    def sinks(self) -> Tensor | None:
        """If it is set, each head has one more score in its softmax, with no value. The shape is [heads]."""
        self._rules.unread.discard("sinks")
        return self._rules.sinks

    @property
    def mask(self) -> Tensor:
        """True where a query may attend to a key, as [batch, 1 or heads, new_tokens, tokens]. No row is all False."""
        batch, heads, new, _ = self.queries.shape
        visible = self._rules.visible(new)
        if not (sees_any := visible.any(-1)).all():  # A softmax over nothing is NaN.
            visible = visible.clone()
            visible[..., -1] |= ~sees_any
        return scoring.for_heads(visible, heads).expand(batch, -1, -1, -1)

    def weights(self, last: int | None = None) -> Tensor:
        """Return the attention weights of the last queries, or of all, as float32 [batch, heads, queries, tokens]."""
        if last is not None and last < 1:
            raise ValueError(f"last must be 1 or more, not {last}")
        self._rules.unread.clear()
        queries = self.queries if last is None else self.queries[:, :, -last:]
        return scoring.weights(self._rules, queries, self.keys, self.scale)

    @property
    def _rules(self) -> Scoring:
        """Without rules of its own, as when a user has made it to test a policy, it has plain causal attention."""
        if self._scoring is not None:
            return self._scoring
        return Scoring(scoring.visibility(None, self.keys, None if self._padding is None else self.is_padding))


def quick_step(fields: dict[str, Any]) -> AttentionStep:
    """Make a step without the constructor of a frozen class, which sets each field through a call."""
    step = object.__new__(AttentionStep)
    object.__setattr__(step, "__dict__", fields)
    return step


def attended(step: AttentionStep, dropout: float = 0.0) -> Tensor:
    """Compute the step's attention in torch, for a mask that the model's own back end cannot take."""
    heads, dtype = step.queries.shape[1], step.queries.dtype
    keys, values = (tensor.repeat_interleave(heads // tensor.shape[1], 1) for tensor in (step.keys, step.values))
    if step.softcap is not None or step.sinks is not None:
        return torch.nn.functional.dropout(step.weights(), dropout).to(dtype) @ values.to(dtype)
    return torch.nn.functional.scaled_dot_product_attention(
        step.queries.contiguous(), keys.to(dtype), values.to(dtype), step.mask, dropout, scale=step.scale
    )


def as_choice(chosen: object, what: str) -> Tensor:
    try:
        return torch.as_tensor(chosen)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{what} must be a tensor or a list of integers, not this {type(chosen).__name__}") from error


def fits(choice: Tensor, batch: int, heads: int) -> bool:
    return choice.ndim == 1 or (choice.ndim == 3 and choice.shape[0] in (1, batch) and choice.shape[1] in (1, heads))


def kept_indices(chosen: object, step: AttentionStep) -> Tensor:
    """Check what a policy returned, and give it as [batch, kv_heads, kept]."""
    batch, heads, tokens, _ = step.keys.shape
    what = f"layer {step.layer}: the policy's indices"
    indices = as_choice(chosen, what)
    if not fits(indices, batch, heads):
        raise ValueError(f"{what} must have shape [kept] or [{batch}, {heads}, kept], not {list(indices.shape)}")
    if not indices.numel():
        raise ValueError(f"{what} must keep at least one token")
    if indices.dtype == torch.bool or indices.is_floating_point() or indices.is_complex():
        raise TypeError(f"{what} must be integers or booleans, not {indices.dtype}")
    ordered = indices.long().sort(-1).values
    # On CUDA an index out of range is a device assertion that ends the process.
    lowest, highest, repeats = torch.stack([ordered.min(), ordered.max(), (ordered.diff() == 0).sum()]).tolist()
    if lowest < 0 or highest >= tokens:
        raise IndexError(f"{what} include {lowest if lowest < 0 else highest}, out of range for {tokens} stored tokens")
    if repeats:
        raise ValueError(f"{what} repeat a token, which would get twice its attention")
    return indices.to(step.keys.device, torch.long).expand(batch, heads, -1)
