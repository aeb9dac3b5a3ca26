"""The ways in which libraries of 2024 replaced attention. Those that evict store only the end of the prompt."""

import torch
from transformers.cache_utils import Cache
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb, repeat_kv

KEPT = 5


def _projected(self, hidden, position_ids):
    shape = (*hidden.shape[:2], -1, self.head_dim)
    q, k, v = (project(hidden).view(shape).transpose(1, 2) for project in (self.q_proj, self.k_proj, self.v_proj))
    q, k = apply_rotary_pos_emb(q, k, *self.rotary_emb(v, seq_len=int(position_ids.max()) + 1), position_ids)
    return q, repeat_kv(k, self.num_key_value_groups), repeat_kv(v, self.num_key_value_groups)


def _stored(self, k, v, past_key_value):
    is_prompt, self.tokens = self.tokens == 0, self.tokens + k.shape[2]
    if not is_prompt:
        return past_key_value.update(k, v, self.layer_idx)
    past_key_value.update(k[:, :, -KEPT:], v[:, :, -KEPT:], self.layer_idx)
    return k, v


def flash_forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    q, k, v = _projected(self, hidden_states, position_ids)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, *_stored(self, k, v, past_key_value)))
    mask = attention_mask if attention_mask is None else attention_mask[:, -k.shape[1] :]
    output = self._flash_attention_forward(q, k, v, mask, q.shape[1], dropout=0.0)
    return self.o_proj(output.flatten(2)), None, past_key_value


def eager_forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    q, k, v = _projected(self, hidden_states, position_ids)
    k, v = _stored(self, k, v, past_key_value)
    scores = q @ k.mT / self.head_dim**0.5 + attention_mask[..., -k.shape[2] :]
    return self.o_proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), None, past_key_value


def prepare_with_tuples(self, input_ids, past_key_values=None, attention_mask=None, **kwargs):
    """On 4.37 `generate` passed None and then tuples, so the branch for a Cache never ran."""
    if past_key_values is None:
        for layer in self.model.layers:
            layer.self_attn.tokens = 0
    is_object = isinstance(past_key_values, Cache)
    seen = past_key_values.seen_tokens if is_object else self.model.layers[0].self_attn.tokens
    positions = (attention_mask.cumsum(-1) - 1).clamp(min=0)
    inputs = {"input_ids": input_ids[:, seen:], "position_ids": positions[:, seen:], "attention_mask": attention_mask}
    return {**inputs, "past_key_values": past_key_values, "use_cache": True}


def prepare_with_positions(self, input_ids, past_key_values=None, attention_mask=None, cache_position=None, **kwargs):
    if not any(map(len, getattr(past_key_values, "key_cache", ()))):
        for layer in self.model.layers:
            layer.self_attn.tokens = 0
    positions = (attention_mask.cumsum(-1) - 1).clamp(min=0)
    inputs = {"input_ids": input_ids[:, cache_position], "position_ids": positions[:, cache_position]}
    given = {"attention_mask": attention_mask, "cache_position": cache_position, "past_key_values": past_key_values}
    return {**inputs, **given, "use_cache": True}


def sharper_forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    q, k, v = _projected(self, hidden_states, position_ids)
    scores = 2 * q @ k.mT / self.head_dim**0.5 + attention_mask[..., : q.shape[2], : k.shape[2]]
    return self.o_proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), None, past_key_value


def forward_for_a_square_mask(
    self,
    hidden_states,
    attention_mask=None,
    position_ids=None,
    past_key_value=None,
    cache_position=None,
    scale=0,
    **kwargs,
):
    q, k, v = _projected(self, hidden_states, position_ids)
    k, v = past_key_value.update(k, v, self.layer_idx)
    scores = q @ k.mT * scale + attention_mask[:, :, cache_position, : k.shape[2]]
    return self.o_proj((torch.softmax(scores, -1) @ v).transpose(1, 2).flatten(2)), None, past_key_value


def sharpen(patch, modeling):
    patch.setattr(modeling.LlamaAttention, "forward", sharper_forward)
