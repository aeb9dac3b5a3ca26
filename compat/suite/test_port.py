"""`kvcompat.port`, on code that is written as libraries of 2024 wrote it, with legacy mode off."""

import functools
import inspect
import sys
from types import MethodType

import pytest
import torch
from transformers.cache_utils import Cache, DynamicCache
from transformers.models.llama import modeling_llama

from .. import UnsupportedCacheError, port
from ..testing.eviction import evicted_logits
from ..testing.models import FLASH, generate_real_tokens, tiny_model
from ..testing.oracle import HALF_TOLERANCE, TOLERANCE, assert_close, uncached_logits
from ..testing.weights import PAD
from .needs import absent_unless

pytestmark = pytest.mark.feature("port")

KEPT = 5
apply_rotary_pos_emb = port.apply_rotary(modeling_llama.apply_rotary_pos_emb)


def projected(self, hidden, position_ids):
    shape = (*hidden.shape[:2], -1, self.head_dim)
    q, k, v = (project(hidden).view(shape).transpose(1, 2) for project in (self.q_proj, self.k_proj, self.v_proj))
    q, k = apply_rotary_pos_emb(q, k, *port.rotary(self)(v, seq_len=int(position_ids.max()) + 1), position_ids)
    return q, *(modeling_llama.repeat_kv(tensor, self.num_key_value_groups) for tensor in (k, v))


def stored(self, k, v, past_key_value):
    is_prompt, self.tokens = self.tokens == 0, self.tokens + k.shape[2]
    if not is_prompt:
        return past_key_value.update(k, v, self.layer_idx)
    past_key_value.update(k[:, :, -KEPT:], v[:, :, -KEPT:], self.layer_idx)
    return k, v


def flash_forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    q, k, v = projected(self, hidden_states, position_ids)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, *stored(self, k, v, past_key_value)))
    mask = attention_mask if attention_mask is None else attention_mask[:, -k.shape[1] :]
    attended = port.attributes(self)._flash_attention_forward(q, k, v, mask, q.shape[1])
    return self.o_proj(attended.flatten(2)), None, past_key_value


def scoring_forward(
    self,
    hidden_states,
    attention_mask=None,
    position_ids=None,
    past_key_value=None,
    output_attentions=False,
    use_cache=False,
    cache_position=None,
):
    q, k, v = projected(self, hidden_states, position_ids)
    k, v = stored(self, k, v, past_key_value)
    assert cache_position[-1] + 1 == self.tokens
    scores = q @ k.mT / self.head_dim**0.5 + attention_mask[..., : self.tokens][..., -k.shape[2] :]
    return self.o_proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), None, past_key_value


def prepare_with_tuples(self, input_ids, past_key_values=None, attention_mask=None, **kwargs):
    assert not isinstance(past_key_values, Cache)
    assert kwargs.get("position_ids") is None
    for layer in self.model.layers if past_key_values is None else ():
        layer.self_attn.tokens = 0
    seen, positions = self.model.layers[0].self_attn.tokens, (attention_mask.cumsum(-1) - 1).clamp(min=0)
    inputs = {"input_ids": input_ids[:, seen:], "position_ids": positions[:, seen:], "attention_mask": attention_mask}
    return {**inputs, "past_key_values": past_key_values, "use_cache": True}


def prepare_with_positions(self, input_ids, past_key_values=None, attention_mask=None, cache_position=None, **kwargs):
    for layer in self.model.layers if cache_position[0] == 0 else ():
        layer.self_attn.tokens = 0
    positions = (attention_mask.cumsum(-1) - 1).clamp(min=0)
    inputs = {"input_ids": input_ids[:, cache_position], "position_ids": positions[:, cache_position]}
    given = {"attention_mask": attention_mask, "cache_position": cache_position, "past_key_values": past_key_values}
    return {**inputs, **given, "use_cache": True}


def assert_evicts(model, prompts, tolerance=TOLERANCE):
    def keep_the_end(step):
        return list(range(step.keys.shape[2]))[-KEPT:] if step.is_prefill else None

    for prompt in prompts:
        output, length = generate_real_tokens(model, prompt, 3)[0], prompt.shape[1]
        right = evicted_logits(model.config.model_type, output.sequences[:, :-1], [length, length + 2], keep_the_end)
        scores = torch.stack(output.scores, 1).float()
        assert_close(scores[..., PAD + 1 :], right[:, length - 1 :, PAD + 1 :], tolerance=tolerance)


@pytest.mark.launches_flash
@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_flash_forward_and_a_helper_of_4_37(family, flash_calls, ids, padded, monkeypatch):
    plain, model = (tiny_model(family, attention, device=ids.device) for attention in ("sdpa", FLASH))
    right = uncached_logits(plain, ids)
    cls = getattr(sys.modules[type(model).__module__], f"{family.title()}Attention")
    monkeypatch.setattr(port.attention_class(cls, FLASH), "forward", port.attention(flash_forward, "4.37"))
    assert_close(uncached_logits(plain, ids), right)
    monkeypatch.setattr(type(model), "prepare_inputs_for_generation", port.prepare_inputs(prepare_with_tuples, "4.37"))
    assert_evicts(model, [ids[:1], ids[1:, :9], padded], HALF_TOLERANCE)


@pytest.mark.parametrize("backend", ["eager", "sdpa"])
def test_a_forward_and_a_helper_of_4_44(backend, ids, padded, monkeypatch):
    absent_unless(hasattr(DynamicCache, "crop"), "generate that makes a cache object")
    model = tiny_model("llama", backend, device=ids.device)
    right, helper = uncached_logits(model, ids), port.prepare_inputs(prepare_with_positions, "4.44")
    patched = port.attention_class(modeling_llama.LlamaAttention, backend)
    monkeypatch.setattr(patched, "forward", port.attention(scoring_forward, "4.44"))
    monkeypatch.setattr(type(model), "prepare_inputs_for_generation", helper)
    assert_evicts(model, [padded, ids[:1], padded] if backend == "eager" else [padded])
    monkeypatch.undo()
    assert_close(uncached_logits(model, ids), right)


def test_a_forward_of_4_38_that_is_bound_to_layers(padded):
    def forward(self, hidden_states, attention_mask, position_ids, past_key_value, cache_position, scale, **kwargs):
        q, k, v = projected(self, hidden_states, position_ids)
        k, v = past_key_value.update(k, v, self.layer_idx)
        scores = q @ k.mT * scale + attention_mask[:, :, cache_position, : k.shape[2]]
        return self.o_proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), None, past_key_value

    model = tiny_model("llama", "eager", device=padded.device)
    right = generate_real_tokens(model, padded, 3)[0].scores
    for layer in model.model.layers:
        adapted = port.attention(functools.partial(forward, scale=layer.self_attn.head_dim**-0.5), "4.38")
        layer.self_attn.forward = MethodType(adapted, layer.self_attn)
    assert_close(torch.stack(generate_real_tokens(model, padded, 3)[0].scores), torch.stack(right))


def test_a_prefix_of_tuples_serves_twice(llama, ids):
    past = port.called_as(llama, "4.41")(ids[:, :8], use_cache=True).past_key_values
    for _ in range(2):
        logits, later = port.called_as(llama, "4.41")(ids[:, 8:], past_key_values=past, use_cache=True)[:2]
        assert_close(logits, uncached_logits(llama, ids)[:, 8:])
        assert (past[0][0].shape[2], later[2][1].shape[2]) == (8, 12)


def test_a_hook_gets_and_returns_a_tuple(ids):
    model, shorter = (tiny_model("llama", device=ids.device) for _ in range(2))
    skip = port.hook(lambda layer, args, output: (args[0].view_as(output[0]), *output[1:]), "4.53")
    model.model.layers[-1].register_forward_hook(skip)
    del shorter.model.layers[-1]
    assert_close(uncached_logits(model, ids), uncached_logits(shorter, ids))


def test_a_write_to_the_old_lists_moves_the_length_and_not_the_counter(ids):
    cache = port.cache(DynamicCache).from_legacy_cache(None)
    for own in (cache, DynamicCache()):
        old, keys = port.cache(own), torch.ones(1, 2, 6, 4, device=ids.device)
        assert not old
        own.update(keys, -keys, 0)
        old.key_cache[0], old.value_cache[0] = keys[:, :, :2], -keys[:, :, :2]
        assert (own.get_seq_length(), old.get_usable_length(1), old.seen_tokens) == (2, 2, 6)
        assert old.get_max_length() is None
        assert [[float(side.sum()) for side in pair] for pair in old] == [[16, -16]]


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
def test_a_cache_of_4_37_is_updated_in_place(llama, ids):
    call, cache, right = port.called_as(llama, "4.37"), DynamicCache(), llama(ids, use_cache=False).logits
    for first, stop in ((0, 8), (8, 9)):
        output = call(ids[:, first:stop], past_key_values=cache, use_cache=True)
        assert_close(output.logits, right[:, first:stop])
        assert (output.past_key_values is cache, cache.get_seq_length()) == (True, stop)

    cache, options = DynamicCache(), {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
    found = port.called_as(llama.generate, "4.37")(ids, past_key_values=cache, **options)
    assert (found.tolist(), cache.get_seq_length()) == (llama.generate(ids, **options).tolist(), 14)
    chat = torch.cat([found, ids[:, :2]], 1)
    found = port.called_as(llama.generate, "4.37")(chat, past_key_values=cache, **options)
    assert (found.tolist(), cache.get_seq_length()) == (llama.generate(chat, **options).tolist(), 19)


def test_generate_of_4_37_with_a_cache_that_it_is_told_not_to_use(llama, ids):
    options = {"max_new_tokens": 3, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
    found = port.called_as(llama.generate, "4.37")(ids, past_key_values=DynamicCache(), use_cache=False, **options)
    assert_close(torch.stack(found.scores, 1), uncached_logits(llama, found.sequences)[:, -4:-1])


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
def test_a_full_cache_with_a_maximum_length_is_right_or_refused(ids):
    class Window(port.cache(DynamicCache)):
        def get_max_length(self):
            return torch.tensor(8)

        def update(self, keys, values, layer_idx, cache_kwargs=None):
            updated = super().update(keys, values, layer_idx, cache_kwargs)
            for entries in (self.key_cache, self.value_cache):
                entries[layer_idx] = entries[layer_idx][:, :, -8:]
            return updated

    model, cache = tiny_model("llama", device=ids.device), Window()
    call, generate = port.called_as(model, "4.36"), port.called_as(model.generate, "4.36")
    found = [call(ids[:, part], past_key_values=cache, use_cache=True).logits for part in (slice(5), slice(5, 8))]
    assert_close(torch.cat(found, 1), uncached_logits(model, ids[:, :8]))
    for stop, positions in ((9, None), (10, torch.arange(8, 10, device=ids.device)[None])):
        with pytest.raises(UnsupportedCacheError, match="full at 8 tokens"):
            call(ids[:, 8:stop], None, positions, past_key_values=cache, use_cache=True)

    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    assert torch.equal(generate(ids[:, :5], past_key_values=Window(), **options), model.generate(ids[:, :5], **options))
    with pytest.raises(UnsupportedCacheError, match="full at 8 tokens"):
        generate(ids[:, :6], past_key_values=Window(), **options)
    assert not model._forward_pre_hooks

    stock = model.prepare_inputs_for_generation

    def only_delegates(input_ids, **kwargs):
        return stock(input_ids, **kwargs)

    only_delegates.__signature__ = inspect.signature(stock)
    model.prepare_inputs_for_generation = only_delegates
    if "max_cache_length" not in inspect.unwrap(stock).__code__.co_varnames:  # It no longer cuts the mask.
        with pytest.raises(UnsupportedCacheError, match="full at 8 tokens"):
            generate(ids[:, :6], past_key_values=Window(), **options)


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("surplus", [0, 1])
def test_the_mask_of_4_37_beside_a_cache_that_counts_its_tokens_itself(padded, surplus, is_edited):
    class Counts(port.cache(DynamicCache)):
        def get_usable_length(self, new_seq_length, layer_idx=0):
            return self.key_cache[layer_idx].shape[2] if layer_idx < len(self.key_cache) else 0

        def get_seq_length(self, layer_idx=0):
            return (stored := self.get_usable_length(1, layer_idx)) and stored + surplus

    def forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
        shown.append(attention_mask[..., -2:, :] == 0)
        _, k, v = projected(self, hidden_states, position_ids)
        past_key_value.update(k, v, self.layer_idx)
        return hidden_states, None, past_key_value

    def hide_a_token(module, args, kwargs):
        column = torch.tensor([7], device=padded.device)
        kwargs["attention_mask"] = kwargs["attention_mask"].index_fill(-1, column, -1e9)

    model, cache, shown = tiny_model("llama", "eager", device=padded.device), Counts(), []
    for layer in model.model.layers:
        layer.self_attn.forward = MethodType(port.attention(forward, "4.37"), layer.self_attn)
        if is_edited:
            layer.self_attn.register_forward_pre_hook(port.hook(hide_a_token, "4.37"), with_kwargs=True)
    for first, stop in ((0, 9), (9, 11)):
        shown.clear()
        is_real, places = padded[:, :stop] != PAD, torch.arange(stop, device=padded.device)
        inputs = {"attention_mask": is_real.long(), "position_ids": places[None, first:], "past_key_values": cache}
        port.called_as(model, "4.37")(padded[:, first:stop], **inputs, use_cache=True)
        right = (places <= places[-2:, None]) & is_real[:, None, None] & ((places != 7) | (not is_edited))
        assert [mask.tolist() for mask in shown] == [right.tolist()] * len(model.model.layers)


def test_a_decoder_layer_of_4_37_that_calls_stock_attention(padded):
    def forward(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
        attention = port.called_as(self.self_attn, "4.37")
        normed = self.input_layernorm(hidden_states)
        attended, _, cache = attention(normed, attention_mask, position_ids, past_key_value, **kwargs)
        hidden_states = hidden_states + attended
        return hidden_states + self.mlp(self.post_attention_layernorm(hidden_states)), cache

    model = tiny_model("llama", "eager", device=padded.device)
    right = generate_real_tokens(model, padded, 3)[0].scores
    for layer in model.model.layers:
        layer.forward = MethodType(port.decoder_layer(forward, "4.37"), layer)
    assert_close(torch.stack(generate_real_tokens(model, padded, 3)[0].scores), torch.stack(right))


@pytest.mark.launches_flash
def test_llama_never_took_a_mask_that_is_wider_than_its_keys(llama, flash_calls, padded):
    q = torch.zeros(2, 1, 4, 8, device=padded.device).half()
    with pytest.raises(UnsupportedCacheError, match="12 columns for 1 keys"):
        port.attributes(llama.model.layers[0].self_attn)._flash_attention_forward(q, q, q, padded != PAD, 1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="as text"):
        port.attention(flash_forward, 4.40)
    with pytest.raises(ValueError, match="backend must be one of"):
        port.attention_class(modeling_llama.LlamaAttention, "flash")
