"""The tiny models written out in plain torch: an oracle that shares no code with transformers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import weights
from .families import traits_of
from .weights import HEAD_DIM, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY

Pair = tuple[Tensor, Tensor]


class Trace(NamedTuple):
    logits: Tensor
    layers: list[Pair]  # What a cache must hold: keys after RoPE, and values.
    queries: list[Tensor]  # After RoPE.


def reference_forward(
    family: str,
    ids: Tensor,
    *,
    past: Sequence[Pair] = (),
    start: int = 0,
    positions: Tensor | None = None,
    hidden_keys: Sequence[Tensor] = (),
) -> Trace:
    """Process `ids` from position `start`, or at `positions`. Each token sees `past` and the tokens before it.

    `hidden_keys` hides more: for each layer, flags of shape [batch, kv_heads or heads, queries, keys].
    """
    if positions is None:
        positions = torch.arange(start, start + ids.shape[1], device=ids.device)[None]
    model = _Model(family, positions, _turns(positions))
    hidden = model.parameter("model.embed_tokens.weight", VOCABULARY, HIDDEN)[ids]
    layers, all_queries = [], []
    for layer in range(weights.LAYERS):
        name = f"model.layers.{layer}"
        queries, keys, values = model.project(f"{name}.self_attn", model.norm(f"{name}.input_layernorm", hidden))
        if past:
            keys, values = torch.cat([past[layer][0], keys], 2), torch.cat([past[layer][1], values], 2)
        mixed = _attend(queries, keys, values, hidden_keys[layer] if hidden_keys else None)
        hidden = hidden + model.linear(f"{name}.self_attn.o_proj", mixed.transpose(1, 2).flatten(2), HIDDEN)
        hidden = hidden + model.feed_forward(name, model.norm(f"{name}.post_attention_layernorm", hidden))
        layers.append((keys, values))
        all_queries.append(queries)
    return Trace(model.linear("lm_head", model.norm("model.norm", hidden), VOCABULARY), layers, all_queries)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, hidden_keys: Tensor | None) -> Tensor:
    new, total = queries.shape[2], keys.shape[2]
    group = torch.arange(HEADS, device=keys.device) // (HEADS // KV_HEADS)
    scores = queries @ keys[:, group].mT / HEAD_DIM**0.5
    hidden = torch.ones(new, total, dtype=torch.bool, device=keys.device).triu(total - new + 1)
    if hidden_keys is not None:
        hidden = hidden | (hidden_keys if hidden_keys.shape[1] == HEADS else hidden_keys[:, group])
    # A padding token may see nothing at all.
    return scores.masked_fill(hidden, -torch.inf).softmax(-1).nan_to_num() @ values[:, group]


class _Model(NamedTuple):
    family: str
    positions: Tensor
    turns: Tensor

    def parameter(self, name: str, *shape: int) -> Tensor:
        stored = weights.weight(self.family, name, *shape)
        return stored if self.positions.is_cpu else stored.to(self.positions.device)

    def linear(self, name: str, inputs: Tensor, size: int) -> Tensor:
        return inputs @ self.parameter(f"{name}.weight", size, inputs.shape[-1]).T

    def norm(self, name: str, inputs: Tensor) -> Tensor:
        scale = (inputs.square().mean(-1, keepdim=True) + weights.NORM_EPSILON).sqrt()
        return inputs / scale * self.parameter(f"{name}.weight", inputs.shape[-1])

    def heads(self, name: str, inputs: Tensor, count: int) -> Tensor:
        projected = self.linear(name, inputs, count * HEAD_DIM)
        if traits_of(self.family).has_attention_bias:
            projected = projected + self.parameter(f"{name}.bias", count * HEAD_DIM)
        return projected.unflatten(-1, (count, HEAD_DIM)).transpose(1, 2)

    def project(self, name: str, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys = self.heads(f"{name}.q_proj", inputs, HEADS), self.heads(f"{name}.k_proj", inputs, KV_HEADS)
        if traits_of(self.family).has_head_norms:
            queries, keys = self.norm(f"{name}.q_norm", queries), self.norm(f"{name}.k_norm", keys)
        values = self.heads(f"{name}.v_proj", inputs, KV_HEADS)
        return _rotate(queries, self.turns), _rotate(keys, self.turns), values

    def gated(self, inputs: Tensor, gate: str, up: str, down: str) -> Tensor:
        opening = self.linear(gate, inputs, INTERMEDIATE)
        return self.linear(down, opening * opening.sigmoid() * self.linear(up, inputs, INTERMEDIATE), HIDDEN)

    def feed_forward(self, layer: str, inputs: Tensor) -> Tensor:
        if not traits_of(self.family).has_experts:
            return self.gated(inputs, *(f"{layer}.mlp.{part}_proj" for part in ("gate", "up", "down")))
        name = f"{layer}.block_sparse_moe"
        shares = self.linear(f"{name}.gate", inputs, weights.EXPERTS).softmax(-1)
        outputs = [
            self.gated(inputs, *(f"{name}.experts.{expert}.{matrix}" for matrix in ("w1", "w3", "w2")))
            for expert in range(weights.EXPERTS)
        ]
        return (torch.stack(outputs, -1) * shares.unsqueeze(-2)).sum(-1)


def _turns(positions: Tensor) -> Tensor:
    half = HEAD_DIM // 2
    angles = positions[:, None, :, None] * weights.ROPE_THETA ** -(torch.arange(half, device=positions.device) / half)
    return torch.polar(torch.ones_like(angles), angles)


def _rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """Apply RoPE: dimensions i and i + half form one complex number."""
    turned = torch.complex(*heads.chunk(2, -1)) * turns
    return torch.cat([turned.real, turned.imag], -1)
