"""Replaced forwards, generation helpers and hooks, as old code wrote them."""

import copy
import sys
from functools import partial, wraps
from types import MethodType, SimpleNamespace

import pytest
import torch
from transformers.cache_utils import DynamicCache
from transformers.models.llama import modeling_llama

from .. import compress, legacy, view
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate, tiny_model
from ..testing.oracle import assert_beams, assert_close, assert_generated, beam_options, uncached_logits
from ..testing.reference import reference_forward
from .needs import absent_unless

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("legacy_mode")]


@pytest.fixture(params=["eager", "sdpa"])
def own(request, device):
    """A model that the test may patch."""
    return tiny_model("mistral", request.param, device=device)


def need_shared_rope(model):
    absent_unless(hasattr(model.model, "rotary_emb"), "position_embeddings")


@pytest.mark.parametrize("name", ["past_key_value", "past_key_values", "cache"])
def test_the_cache_can_be_passed_under_each_name(own, ids, name):
    cache = DynamicCache()
    own(ids[:, :8], use_cache=True, **{name: cache})
    options = {"max_new_tokens": 2, "do_sample": False, "return_dict_in_generate": True, "output_scores": True}
    assert_generated(own, ids, own.generate(ids, attention_mask=torch.ones_like(ids), **options, **{name: cache}))
    assert view(cache).seen_tokens == 13


def test_cache_position_sets_the_positions(device, ids):
    model, positions = tiny_model("llama", "sdpa", device=device), torch.arange(20, 32, device=device)
    absent_unless(hasattr(DynamicCache, "crop"), "cache_position in every model")
    cache = model(ids, cache_position=positions, past_key_values=DynamicCache(), use_cache=True).past_key_values
    assert_close(cache[0][0], reference_forward("llama", ids, start=20).layers[0][0])


def test_a_hook_that_evicts_through_old_names(own, ids):
    kept, positions = [0, 1, 9, 10, 11], []

    def evict(module, args, kwargs, output):
        cache, layer = kwargs.get("past_key_value"), module.layer_idx
        positions.append(int(kwargs["cache_position"][-1]))
        if positions[-1] < kwargs["hidden_states"].shape[1]:
            cache.key_cache[layer] = cache.key_cache[layer][:, :, kept]
            cache.value_cache[layer] = cache.value_cache[layer][:, :, kept]

    need_shared_rope(own)
    for layer in own.model.layers:
        layer.self_attn.register_forward_hook(evict, with_kwargs=True)
    output, _ = generate(own, ids, 3)
    expected = evicted_logits(
        "mistral",
        output.sequences,
        [12, 13, 14],
        lambda step: kept if step.is_prefill else None,
        torch.ones_like(output.sequences),
    )
    assert_close(torch.stack(output.scores, 1), expected[:, 11:])
    assert positions[::3] == [11, 12, 13]


def test_a_pre_hook_that_swaps_the_cache(own, ids):
    other = DynamicCache()
    for layer in own.model.layers:
        layer.self_attn.register_forward_pre_hook(
            lambda module, args, kwargs: (args, {**kwargs, "past_key_value": other}), with_kwargs=True
        )
    own(ids, past_key_values=DynamicCache(), use_cache=True)
    assert_close(other[2][0], reference_forward("mistral", ids).layers[2][0])


def test_a_hook_that_takes_a_layers_result_for_a_tuple(own, ids):
    def silence(module, args, output):
        return (output[0] * 0, *output[1:])

    own.model.layers[-1].register_forward_hook(silence)
    assert torch.equal(uncached_logits(own, ids), torch.zeros(2, 12, 61, device=ids.device))


class Recorder:
    def __init__(self, shapes):
        self.shapes = shapes

    def __call__(self, module, args, output):
        self.shapes.append(output[0].shape)


def test_each_way_of_writing_such_a_hook(own, ids):
    def record(shapes, module, args, output):
        output = output[0]
        shapes.append(output.shape)

    shapes = []
    for hook in (partial(record, shapes), Recorder(shapes), torch.no_grad()(partial(record, shapes))):
        own.model.layers[0].register_forward_hook(hook)
    uncached_logits(own, ids)
    assert shapes == [(2, 12, 32)] * 3


def test_a_copy_of_a_patched_model_runs_its_own_weights(own, ids):
    def forward(self, *args, **kwargs):
        return type(self).forward(self, *args, **kwargs)

    layer = own.model.layers[0]
    layer.forward = MethodType(forward, layer)
    expected, twin = uncached_logits(legacy.adapt(own), ids), copy.deepcopy(own)
    layer.mlp.down_proj.weight.zero_()
    assert_close(uncached_logits(twin, ids), expected)


def test_a_module_around_a_layer(own, ids):
    class Around(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, *args, **kwargs):
            outputs = self.inner(*args, **kwargs)
            return (outputs[0] + 0, *outputs[1:])

    expected = uncached_logits(own, ids)
    own.model.layers[1] = Around(own.model.layers[1])
    assert_close(uncached_logits(own, ids), expected)


def test_a_module_that_has_nothing_to_do_with_transformers(ids):
    class Unrelated(torch.nn.Module):
        def forward(self, rows, past_key_values=None):
            return rows

    first = Unrelated()(ids)[0]
    assert torch.equal(first, ids[0])


@pytest.mark.parametrize("style", ["named", "looked-up"])
def test_a_wrapper_around_attention(own, padded, style):
    lengths = []

    def wrap(original):
        def named(hidden_states, past_key_value=None, **kwargs):
            lengths.append(past_key_value.get_seq_length(0))
            return original(hidden_states=hidden_states, past_key_value=past_key_value, **kwargs)

        def looked_up(*args, **kwargs):
            lengths.append(kwargs["past_key_value"].get_seq_length(0))
            return original(*args, **kwargs)

        return named if style == "named" else looked_up

    attention = own.model.layers[0].self_attn
    attention.forward = wrap(attention.forward)
    assert legacy.adapt(own) is own
    output, _ = generate(own, padded, 3)
    del attention.forward
    assert_generated(own, padded, output)
    assert lengths == [0, 12, 13]


def old_attention(
    self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, position_embeddings=None, **kwargs
):
    """It adds its mask to the scores, and returns three values."""
    rotate = sys.modules[type(self).__module__].apply_rotary_pos_emb
    queries, keys, values = (
        project(hidden_states).unflatten(2, (-1, 8)).transpose(1, 2)
        for project in (self.q_proj, self.k_proj, self.v_proj)
    )
    queries, keys = rotate(queries, keys, *position_embeddings)
    if past_key_value is not None:
        keys, values = past_key_value.update(keys, values, self.layer_idx)
    scores = queries @ keys.repeat_interleave(2, 1).mT / 8**0.5 + attention_mask[..., : keys.shape[2]]
    mixed = scores.softmax(-1) @ values.repeat_interleave(2, 1)
    return self.o_proj(mixed.transpose(1, 2).flatten(2)), None, past_key_value


def old_layer(
    self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, use_cache=False, **kwargs
):
    attended, _, present = self.self_attn(
        hidden_states=self.input_layernorm(hidden_states),
        attention_mask=attention_mask,
        position_ids=position_ids,
        past_key_value=past_key_value,
        **kwargs,
    )
    hidden_states = hidden_states + attended
    hidden_states = hidden_states + self.mlp(self.post_attention_layernorm(hidden_states))
    return (hidden_states, present) if use_cache else (hidden_states,)


@pytest.mark.parametrize("parts", ["attention", "layer", "attention layer"])
@pytest.mark.parametrize("place", ["object", "class"])
def test_copied_forwards(own, padded, parts, place, monkeypatch):
    need_shared_rope(own)
    expected = generate(own, padded, 3)[0]
    for layer in own.model.layers:
        for part, module, forward in (("attention", layer.self_attn, old_attention), ("layer", layer, old_layer)):
            if part in parts and place == "object":
                module.forward = MethodType(forward, module)
            elif part in parts:
                monkeypatch.setattr(type(module), "forward", forward)
    assert_close(torch.stack(generate(own, padded, 3)[0].scores), torch.stack(expected.scores))


def test_compress_leaves_no_trace_on_a_patched_class(own, ids, monkeypatch):
    attention = own.model.layers[0].self_attn
    original = type(attention).forward

    @wraps(original)
    def forward(self, *args, **kwargs):
        return original(self, *args, **kwargs)

    def policy(step):
        return [0, 1, 9, 10] if step.is_prefill else None

    monkeypatch.setattr(type(attention), "forward", forward)
    with compress(own, policy):
        logits = decode(own, ids, DynamicCache(), [11, 12])
    assert_close(logits, evicted_logits("mistral", ids, [11, 12], policy))
    assert "forward" not in vars(attention)


def test_a_loop_over_the_layers(own, ids):
    need_shared_rope(own)
    body, positions = own.model, torch.arange(12, device=ids.device)[None]
    hidden, mask = body.embed_tokens(ids), torch.full((1, 1, 12, 12), -1e9, device=ids.device).triu(1)
    rotation = body.rotary_emb(hidden, positions)
    for layer in body.layers:
        outputs = layer(hidden, attention_mask=mask, position_embeddings=rotation)
        hidden = outputs[0]
    assert_close(own.lm_head(body.norm(hidden)), uncached_logits(own, ids))


def test_copied_internals_say_what_to_use(own, ids):
    need_shared_rope(own)

    def forward(self, hidden_states, past_key_value=None, **kwargs):
        return modeling_llama.apply_rotary_pos_emb(*[hidden_states] * 4, offset=0)

    attention = own.model.layers[0].self_attn
    attention.forward = MethodType(forward, attention)
    with pytest.raises(legacy.LegacyError, match=r"kvcompat\.on_attention"):
        generate(own, ids, 2)


def test_a_forward_that_never_sees_the_cache_is_refused(own, ids):
    attention = own.model.layers[0].self_attn
    attention.forward = lambda hidden_states, **kwargs: (hidden_states, None)
    with pytest.raises(legacy.LegacyError, match="did not find the cache"):
        generate(own, ids, 2)


def prepare_as_on_the_hub(self, input_ids, past_key_values=None, attention_mask=None, inputs_embeds=None, **kwargs):
    if past_key_values is not None:
        past_length = (
            past_key_values[0][0].shape[2] if isinstance(past_key_values, tuple) else past_key_values.seen_tokens
        )
        assert attention_mask.shape[1] == past_length + 1
        input_ids = input_ids[:, -1:]
    position_ids = kwargs.get("position_ids")
    if position_ids is None:
        position_ids = (attention_mask.cumsum(-1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
    inputs = {"input_ids": input_ids, "position_ids": position_ids, "attention_mask": attention_mask}
    return {**inputs, "past_key_values": past_key_values, "use_cache": kwargs.get("use_cache")}


def test_generation_helpers_as_on_the_hub(own, ids, padded):
    def update_kwargs(self, outputs, model_kwargs, is_encoder_decoder=False, standardize_cache_format=False):
        model_kwargs["past_key_values"] = self._extract_past_from_model_output(outputs, standardize_cache_format=False)
        if (mask := model_kwargs.get("attention_mask")) is not None:
            model_kwargs["attention_mask"] = torch.cat([mask, mask.new_ones(len(mask), 1)], -1)
        return model_kwargs

    own.prepare_inputs_for_generation = MethodType(prepare_as_on_the_hub, own)
    assert_beams(own, padded, generate(own, padded, 3, **beam_options(2))[0], 2)
    assert_generated(own, ids, generate(own, ids, 3, use_cache=False)[0])
    own._update_model_kwargs_for_generation = MethodType(update_kwargs, own)
    for prompts in (ids, padded):
        assert_generated(own, prompts, generate(own, prompts, 3)[0])


def test_a_loop_of_ones_own_over_the_helpers(own, padded):
    absent_unless(hasattr(DynamicCache, "crop"), "cache_position in every model")
    ids, steps, positions = padded, [], torch.arange(12, device=padded.device)
    options = {"past_key_values": DynamicCache(), "attention_mask": (ids != 0).long(), "cache_position": positions}
    for _ in range(3):
        output = own(**own.prepare_inputs_for_generation(ids, use_cache=True, **options))
        options = own._update_model_kwargs_for_generation(output, options)
        steps.append(output.logits[:, -1])
        ids = torch.cat([ids, steps[-1].argmax(-1, keepdim=True)], 1)
    assert_generated(own, padded, SimpleNamespace(sequences=ids, scores=steps))
    assert options["cache_position"].tolist() == [14]


def test_prepared_positions_begin_at_zero(own, ids):
    absent_unless(hasattr(DynamicCache, "crop"), "cache_position in every model")
    cache, positions = DynamicCache(), torch.arange(12, device=ids.device)
    options = {"past_key_values": cache, "attention_mask": torch.ones_like(ids), "cache_position": positions}
    own(**own.prepare_inputs_for_generation(ids, use_cache=True, **options))
    # RoPE hides a shift of all positions from the logits, but not from the keys.
    assert_close(cache[0][0], reference_forward("mistral", ids).layers[0][0], "keys")


def test_helpers_that_bring_their_own_cache(own, ids):
    absent_unless(hasattr(own, "_prepare_cache_for_generation"), "_prepare_cache_for_generation")
    made, original = [], own.prepare_inputs_for_generation

    def prepare_cache(self, generation_config, model_kwargs, *args, **kwargs):
        made.append(DynamicCache())
        model_kwargs["past_key_values"] = made[-1]

    def prepare_inputs(self, *args, **kwargs):
        inputs = original(*args, **kwargs)
        assert inputs.get("past_key_values") is made[0]
        return inputs

    own._prepare_cache_for_generation = MethodType(prepare_cache, own)
    own.prepare_inputs_for_generation = MethodType(prepare_inputs, own)
    assert_generated(own, ids, generate(own, ids, 3)[0])
    assert [cache.get_seq_length() for cache in made] == [14]
