"""Code for 4.37: a rotary table, tuples, and a `generate` that starts with no cache."""

import math
from functools import partial
from types import MethodType

import torch
from tiny import IDS, PADDED, build, generated, report
from transformers import DynamicCache
from transformers.models.llama.modeling_llama import *  # noqa: F403

KEPT = 8


def split_heads(attention, states):
    return states.unflatten(-1, (-1, attention.hidden_size // attention.num_heads)).transpose(1, 2)


def keep_the_end(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, kept=0, **kwargs):
    q, k, v = (split_heads(self, part(hidden_states)) for part in (self.q_proj, self.k_proj, self.v_proj))
    is_prompt = past_key_value.get_usable_length(q.shape[2], self.layer_idx) == 0
    self.tokens = q.shape[2] + (0 if is_prompt else self.tokens)
    cos, sin = self.rotary_emb(v, seq_len=self.tokens)
    q, k = apply_rotary_pos_emb(q, k, cos, sin, position_ids)  # noqa: F405
    if is_prompt:
        past_key_value.update(k[:, :, -kept:], v[:, :, -kept:], self.layer_idx)
    else:
        k, v = past_key_value.update(k, v, self.layer_idx)
    scores = q @ repeat_kv(k, 2).mT / math.sqrt(self.head_dim)  # noqa: F405
    if attention_mask is not None:
        scores = scores + attention_mask[..., -k.shape[2] :]
    attended = nn.functional.softmax(scores, -1) @ repeat_kv(v, 2)  # noqa: F405
    return self.o_proj(attended.transpose(1, 2).flatten(2)), None, past_key_value


def prepare_inputs_for_generation(self, input_ids, past_key_values=None, attention_mask=None, slope=1, **kwargs):
    done = 0 if past_key_values is None else self.model.layers[0].self_attn.tokens
    positions = kwargs.get("position_ids")
    if attention_mask is not None and positions is None:
        positions = (attention_mask.cumsum(-1) - 1).clamp(min=0)[:, done:] // slope
    return {"input_ids": input_ids[:, done:], "position_ids": positions, "past_key_values": past_key_values}


def a_copied_forward_and_helper():
    model = build()
    for module in model.modules():
        if module.__class__.__name__ == "LlamaAttention":
            module.forward = MethodType(partial(keep_the_end, kept=KEPT), module)
    model.prepare_inputs_for_generation = MethodType(prepare_inputs_for_generation, model)
    return generated(model), generated(model, IDS[:, :15], slope=2)


class CountsOneMore(DynamicCache):
    def get_seq_length(self, layer_idx=0):
        return self.get_usable_length(1, layer_idx) and self.get_usable_length(1, layer_idx) + 1

    def get_usable_length(self, new_seq_length, layer_idx=0):
        return self.key_cache[layer_idx].shape[2] if layer_idx < len(self.key_cache) else 0


def a_mask_as_wide_as_the_given_one():
    model, cache = build(), CountsOneMore()
    for layer in model.model.layers:
        layer.self_attn.forward = MethodType(keep_the_end, layer.self_attn)
    inputs = ({"input_ids": PADDED[:, a:b], "position_ids": torch.arange(a, b)[None]} for a, b in ((0, 9), (9, 11)))
    masks = (PADDED[:, :9] != 0, PADDED[:, :11] != 0)
    steps = zip(inputs, masks, strict=True)
    return [model(**given, attention_mask=mask.long(), past_key_values=cache).logits[:, -2:] for given, mask in steps]


def a_class_name_that_means_one_backend():
    model = build(backend="sdpa")
    for module in model.modules():
        if type(module).__name__ == "LlamaSdpaAttention":
            module.o_proj.weight.mul_(2)
        elif type(module).__name__ == "LlamaAttention":
            module.o_proj.weight.zero_()
    return [generated(model, PADDED)]


def a_prefix_that_serves_twice():
    model = build("mistral", "sdpa")
    prefix = model(IDS[:, :12]).past_key_values
    shorter = tuple((keys[:, :, 3:], values[:, :, 3:]) for keys, values in prefix)
    return [model(IDS[:, 12:15], past_key_values=past).logits for past in (prefix, shorter, prefix)]


def hooks_that_move_positions_and_read_the_cache():
    def halve_positions(module, args, kwargs):
        kwargs["position_ids"] = kwargs["position_ids"] // 2

    def damp(module, args, output):
        hidden, weights, cache = output
        cache.value_cache[module.layer_idx] = cache.value_cache[module.layer_idx] * 0.9
        return hidden * 2, weights, cache

    model = build()
    model.model.layers[0].self_attn.register_forward_pre_hook(halve_positions, with_kwargs=True)
    model.model.layers[1].self_attn.register_forward_hook(damp)
    model.model.layers[1].register_forward_hook(lambda module, args, output: (output[0].flip(-1), *output[1:]))
    return [generated(model, PADDED)]


with torch.no_grad():
    report(
        a_copied_forward_and_helper,
        a_mask_as_wide_as_the_given_one,
        a_class_name_that_means_one_backend,
        a_prefix_that_serves_twice,
        hooks_that_move_positions_and_read_the_cache,
    )
