"""Code for 4.44: a class for each backend, caches with lists, and layers that return tuples."""

import functools
from unittest import mock

import torch
from tiny import IDS, PADDED, build, generated, report, with_weights
from transformers import DynamicCache
from transformers.models.llama import modeling_llama
from transformers.models.llama.modeling_llama import (
    LlamaDecoderLayer,
    LlamaSdpaAttention,  # Its own class until 4.47.
    StaticCache,
)


class Window(DynamicCache):
    """It keeps the newest tokens, and damps them by their rotation."""

    def __init__(self, size):
        DynamicCache.__init__(self)
        self.size = size

    def update(self, key_states, value_states, layer_idx, cache_kwargs=None):
        damped = value_states * cache_kwargs["cos"][:, None, :, :1] / (1 + cache_kwargs["cache_position"][0] / 50)
        keys, values = super().update(key_states, damped, layer_idx, cache_kwargs)
        self.key_cache[layer_idx], self.value_cache[layer_idx] = keys[:, :, -self.size :], values[:, :, -self.size :]
        return keys, values


class Scaled(LlamaSdpaAttention):
    def forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
        is_first = len(past_key_value) <= self.layer_idx
        output, weights, cache = super().forward(hidden_states, attention_mask, position_ids, past_key_value, **kwargs)
        return output * (2 if is_first else 1 + cache.seen_tokens / (10 * self.num_heads)), weights, cache


def a_cache_class_and_an_attention_class():
    model = build(backend="sdpa")
    plain = generated(model, past_key_values=Window(9)), generated(model, past_key_values=Window(9), num_beams=2)
    for index, layer in enumerate(model.model.layers):
        layer.self_attn = Scaled(model.config, index)
    assert not isinstance(Window(1), StaticCache)
    return *plain, generated(with_weights(model), PADDED)


def a_class_in_the_table():
    table = modeling_llama.LLAMA_ATTENTION_CLASSES
    usual, table["sdpa"] = table["sdpa"], Scaled
    models = build(backend="sdpa"), build()
    table["sdpa"] = usual
    return [generated(model) for model in (*models, build(backend="sdpa"))]


def a_patch_for_each_backend():
    eager, sdpa = modeling_llama.LlamaAttention.forward, LlamaSdpaAttention.forward

    def doubled(self, *args, **kwargs):
        output, weights, cache = eager(self, *args, **kwargs)
        return output * 2, weights, cache

    def halved(self, hidden_states, **kwargs):
        assert kwargs["use_cache"]
        return sdpa(self, hidden_states / (2 + kwargs["past_key_value"].get_seq_length(self.layer_idx) / 9), **kwargs)

    modeling_llama.LlamaAttention.forward = doubled
    only_eager = [generated(build(backend=backend), PADDED) for backend in ("eager", "sdpa")]
    LlamaSdpaAttention.forward = halved
    both = [generated(build(backend=backend)) for backend in ("eager", "sdpa")]
    modeling_llama.LlamaAttention.forward, LlamaSdpaAttention.forward = eager, sdpa
    return *only_eager, *both, generated(build(backend="sdpa"))


def patches_through_a_variable():
    original, found = modeling_llama.LlamaAttention.forward, []

    def doubled(self, hidden_states, attention_mask=None, past_key_value=None, **kwargs):
        return original(self, hidden_states * 2, attention_mask, past_key_value=past_key_value, **kwargs)

    def install(cls, forward):
        cls.forward = forward

    with mock.patch.object(modeling_llama.LlamaAttention, "forward", doubled):
        found += [generated(build(backend=backend)) for backend in ("eager", "sdpa")]
    for forward in (doubled, original):
        install(modeling_llama.LlamaAttention, forward)
        found += [generated(build(backend=backend)) for backend in ("eager", "sdpa")]
    return found


def a_prefix_from_a_model_of_any_name():
    target = functools.reduce(lambda _, family: build(family), ["llama"], None)
    past = target(IDS[:, :9]).past_key_values
    inputs = {"input_ids": IDS[:, 9:11], "past_key_values": past}
    return [target(**inputs).logits for _ in range(2)]


def hooks_on_other_blocks_and_on_weights():
    llama, gpt2 = build(), build("gpt2")
    attention = llama.model.layers[0].self_attn
    attention.register_forward_hook(lambda module, args, out: (out[0] * (2 if out[1] is None else 3), *out[1:]))
    gpt2.transformer.h[0].register_forward_hook(lambda module, args, out: (out[0].flip(-1), *out[1:]))
    return llama(IDS).logits, llama(IDS, output_attentions=True).logits, gpt2(IDS).logits


def a_function_on_an_instance():
    def shifted(attention):
        original = attention.forward

        def forward(hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
            return original(hidden_states, attention_mask, position_ids // 2, past_key_value, **kwargs)

        return forward

    model = build("qwen2")
    model.model.layers[1].self_attn.forward = shifted(model.model.layers[1].self_attn)
    return [generated(model, PADDED)]


def a_loop_that_evicts():
    model, cache, found = build(backend="sdpa"), DynamicCache(), []
    for start, stop in ((0, 12), (12, 13), (13, 14), (14, 15)):
        found.append(model(IDS[:, start:stop], past_key_values=cache).logits * (1 if cache else 0))
        for layer, (keys, values) in enumerate(cache):
            cache.key_cache[layer], cache.value_cache[layer] = keys[:, :, 2:], values[:, :, 2:]
    for side in ("key_cache", "value_cache"):
        getattr(cache, side)[0].mul_(2)
    cache.crop(4)
    slots = torch.arange(30, 31)
    return *found, model(IDS[:, 15:16], past_key_values=cache, cache_position=slots).logits


def generate_that_goes_on_from_tuples():
    model = build()
    first = model.generate(IDS, max_new_tokens=2, min_new_tokens=2, return_dict_in_generate=True, do_sample=False)
    past = tuple((keys, values * 0.5) for keys, values in first.past_key_values)
    mask = torch.ones_like(first.sequences)
    return [model(first.sequences[:, -1:], attention_mask=mask, past_key_values=past).logits for _ in range(2)]


def parallel_layer(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    attended, _, present = self.self_attn(
        hidden_states=self.input_layernorm(hidden_states),
        attention_mask=attention_mask,
        position_ids=position_ids,
        past_key_value=past_key_value,
    )
    outputs = (hidden_states + attended + self.mlp(self.post_attention_layernorm(hidden_states)),)
    return (*outputs, present) if kwargs["use_cache"] else outputs


def a_copied_decoder_layer():
    LlamaDecoderLayer.forward = parallel_layer
    return [generated(build(backend=backend), PADDED) for backend in ("eager", "sdpa")]


with torch.no_grad():
    report(
        a_cache_class_and_an_attention_class,
        a_class_in_the_table,
        a_patch_for_each_backend,
        patches_through_a_variable,
        a_prefix_from_a_model_of_any_name,
        hooks_on_other_blocks_and_on_weights,
        a_function_on_an_instance,
        a_loop_that_evicts,
        generate_that_goes_on_from_tuples,
        a_copied_decoder_layer,
    )
