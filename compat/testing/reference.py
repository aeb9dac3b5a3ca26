"""The tiny models written out in plain torch: an oracle that shares no code with transformers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import weights
from .weights import HEAD_DIM, HEADS, HIDDEN, INTERMEDIATE, KV_HEADS, VOCABULARY

Pair = tuple[Tensor, Tensor]


class Trace(NamedTuple):
    logits: Tensor
    layers: list[Pair]  # What a cache must hold: keys after RoPE, and values.


def reference_forward(family: str, ids: Tensor, *, past: Sequence[Pair] = (), start: int = 0) -> Trace:
    """Process `ids` from position `start`. Each token sees all of `past` and the tokens before it."""
    model = _Model(family, ids.device)
    hidden = model.parameter("model.embed_tokens.weight", VOCABULARY, HIDDEN)[ids]
    layers = []
    for layer in range(weights.LAYERS):
        name = f"model.layers.{layer}"
        normed = model.norm(f"{name}.input_layernorm", hidden)
        attended, pair = model.attention(f"{name}.self_attn", normed, past[layer] if past else None, start)
        hidden = hidden + attended
        hidden = hidden + model.feed_forward(name, model.norm(f"{name}.post_attention_layernorm", hidden))
        layers.append(pair)
    return Trace(model.linear("lm_head", model.norm("model.norm", hidden), VOCABULARY), layers)


class _Model(NamedTuple):
    family: str
    device: torch.device

    def parameter(self, name: str, *shape: int) -> Tensor:
        return weights.weight(self.family, name, *shape).to(self.device)

    def linear(self, name: str, inputs: Tensor, size: int) -> Tensor:
        return inputs @ self.parameter(f"{name}.weight", size, inputs.shape[-1]).T

    def norm(self, name: str, inputs: Tensor) -> Tensor:
        scale = (inputs.square().mean(-1, keepdim=True) + weights.NORM_EPSILON).sqrt()
        return inputs / scale * self.parameter(f"{name}.weight", HIDDEN)

    def heads(self, name: str, inputs: Tensor, count: int) -> Tensor:
        projected = self.linear(name, inputs, count * HEAD_DIM)
        if self.family == "qwen2":
            projected = projected + self.parameter(f"{name}.bias", count * HEAD_DIM)
        return projected.unflatten(-1, (count, HEAD_DIM)).transpose(1, 2)

    def attention(self, name: str, inputs: Tensor, past: Pair | None, start: int) -> tuple[Tensor, Pair]:
        queries = _rotate(self.heads(f"{name}.q_proj", inputs, HEADS), start)
        keys = _rotate(self.heads(f"{name}.k_proj", inputs, KV_HEADS), start)
        values = self.heads(f"{name}.v_proj", inputs, KV_HEADS)
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        new, total = queries.shape[2], keys.shape[2]
        group = torch.arange(HEADS, device=self.device) // (HEADS // KV_HEADS)
        scores = queries @ keys[:, group].mT / HEAD_DIM**0.5
        future = torch.ones(new, total, dtype=torch.bool, device=self.device).triu(total - new + 1)
        mixed = scores.masked_fill(future, -torch.inf).softmax(-1) @ values[:, group]
        return self.linear(f"{name}.o_proj", mixed.transpose(1, 2).flatten(2), HIDDEN), (keys, values)

    def gated(self, inputs: Tensor, gate: str, up: str, down: str) -> Tensor:
        opening = self.linear(gate, inputs, INTERMEDIATE)
        return self.linear(down, opening * opening.sigmoid() * self.linear(up, inputs, INTERMEDIATE), HIDDEN)

    def feed_forward(self, layer: str, inputs: Tensor) -> Tensor:
        if self.family != "mixtral":
            return self.gated(inputs, *(f"{layer}.mlp.{part}_proj" for part in ("gate", "up", "down")))
        name = f"{layer}.block_sparse_moe"
        votes = self.linear(f"{name}.gate", inputs, weights.EXPERTS)
        lowest_chosen = votes.topk(weights.ACTIVE_EXPERTS).values[..., -1:]
        shares = votes.masked_fill(votes < lowest_chosen, -torch.inf).softmax(-1)
        outputs = [
            self.gated(inputs, *(f"{name}.experts.{expert}.{matrix}" for matrix in ("w1", "w3", "w2")))
            for expert in range(weights.EXPERTS)
        ]
        return (torch.stack(outputs, -1) * shares.unsqueeze(-2)).sum(-1)


def _rotate(heads: Tensor, start: int) -> Tensor:
    """Apply RoPE: dimensions i and i + half form one complex number."""
    half = HEAD_DIM // 2
    positions = torch.arange(start, start + heads.shape[2], device=heads.device)
    angles = positions[:, None] * weights.ROPE_THETA ** -(torch.arange(half, device=heads.device) / half)
    turned = torch.complex(heads[..., :half], heads[..., half:]) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)
