"""What a step tells a method, and what becomes of a policy's masks, state and writes."""

import copy
import functools
import inspect
import pickle
from types import SimpleNamespace

import pytest
import torch
from transformers import DynamicCache

from .. import (
    AttentionStep,
    ListCache,
    UnsupportedCacheError,
    compress,
    dynamic_cache,
    forward,
    on_attention,
    quantized_cache,
    view,
)
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate_real_tokens, stock_forward
from ..testing.oracle import assert_close, beam_options
from ..testing.reference import reference_forward
from ..testing.rounding import logit_tolerance
from ..testing.weights import HEAD_DIM, HEADS, KV_HEADS, PAD, seeded
from .needs import need_backend
from .policies import at_every_step, shared
from .subjects import keep_all, on_subjects, shared_model

pytestmark = pytest.mark.feature("compress")

one_family = on_subjects(["llama"])


def uneven(step):
    """At every step drop a fifth of the tokens, so that each row and head is left with another number."""
    return (seeded(f"uneven/{step.layer}", *step.keys.shape[:3]) > -0.8).to(step.keys.device)


def second_head_is_short(step):
    """The first head keeps all, so no slot is freed."""
    return (step.positions % 2 == 0) | (torch.arange(KV_HEADS, device=step.keys.device)[:, None] == 0)


def noting(policy, notes):
    def noted(step):
        notes.append((step.positions, step.is_padding, step.weights(), step.weights(last=1), step.scale))
        return policy(step)

    return noted


@one_family
@pytest.mark.parametrize(("policy", "is_padded"), [(at_every_step, True), (uneven, True), (at_every_step, False)])
def test_positions_and_weights_through_evictions(subject, ids, padded, policy, is_padded):
    found, right, padded, ends = [], [], padded if is_padded else ids, [8, 9, 10, 12]
    with compress(subject.model, noting(policy, found)):
        logits = decode(subject.model, padded, dynamic_cache(), ends)
    expected = evicted_logits("llama", padded, ends, noting(policy, right))
    subject.assert_close(logits[padded != PAD], expected[padded != PAD])
    for ours, theirs in zip(found, right, strict=True):
        assert (ours[0].tolist(), ours[1].tolist(), ours[4]) == (theirs[0].tolist(), theirs[1].tolist(), HEAD_DIM**-0.5)
        subject.assert_close(ours[2], theirs[2], "weights")
        subject.assert_close(ours[3], theirs[3], "the last weights")


@on_subjects(["llama"], ["sdpa"])
def test_a_replaced_update_that_stores_other_tensors_than_it_returns(subject, ids, monkeypatch):
    stock, steps = DynamicCache.update, []

    def update(cache, *args, **kwargs):
        return tuple(tensor.clone() for tensor in stock(cache, *args, **kwargs))

    monkeypatch.setattr(DynamicCache, "update", functools.wraps(stock)(update))
    with on_attention(subject.model, steps.append):
        logits = decode(subject.model, ids, DynamicCache(), [8, 9, 12])
    subject.assert_close(logits, reference_forward("llama", ids).logits)
    assert [step.keys.shape[2] for step in steps if step.layer == 0] == [8, 9, 12]


def need_attention_interface(model):
    if "ALL_ATTENTION_FUNCTIONS" not in inspect.unwrap(model.model.layers[0].self_attn.forward).__code__.co_names:
        pytest.skip("absent: this release has no attention interface")


@on_subjects(["llama"], ["sdpa"])
@pytest.mark.parametrize("is_wrapped_late", [False, True])
def test_a_wrapped_forward_that_decodes_on_some_of_its_keys(subject, ids, monkeypatch, is_wrapped_late):
    attention, cache, steps = subject.model.model.layers[0].self_attn, DynamicCache(), []
    stock = type(attention).forward
    need_attention_interface(subject.model)

    @functools.wraps(stock)
    def on_the_last_keys(layer, *args, **kwargs):
        narrowed = SimpleNamespace(update=lambda *a, **k: [side[:, :, -4:] for side in cache.update(*a, **k)])
        is_decoding = layer is attention and cache.get_seq_length()
        return stock(layer, *args, **{k: narrowed if v is cache and is_decoding else v for k, v in kwargs.items()})

    made_before = on_attention(subject.model, steps.append) if is_wrapped_late else None
    monkeypatch.setattr(type(attention), "forward", on_the_last_keys)
    hook = made_before or on_attention(subject.model, steps.append)
    with hook, pytest.raises(UnsupportedCacheError, match="not those in its"):
        decode(subject.model, ids, cache, [8, 9])


@on_subjects(["llama"], ["sdpa"])
def test_layers_that_are_renumbered_inside_a_block(subject, ids):
    model, cache, steps = copy.deepcopy(subject.model), DynamicCache(), []
    need_attention_interface(model)
    with on_attention(model, steps.append):
        layers = model.model.layers
        layers[0], layers[1] = layers[1], layers[0]
        layers[0].self_attn.layer_idx, layers[1].self_attn.layer_idx = 0, 1
        logits = decode(model, ids, cache, [8, 9])
    subject.assert_close(logits, model(ids[:, :9], use_cache=False).logits)
    assert [step.layer for step in steps] == 2 * list(range(len(layers)))


@on_subjects(["mistral"], ["sdpa"])
def test_a_list_cache_with_a_number_called_layers(subject, ids):
    cache = ListCache()
    cache.layers = 3
    with compress(subject.model, shared):
        logits = decode(subject.model, ids, cache, [8, 9, 12])
    subject.assert_close(logits, subject.oracle(ids, [8, 9, 12], shared))


@one_family
def test_a_mask_frees_memory_down_to_the_longest_head(subject, ids):
    def policy(step):
        return step.positions >= ids.new_tensor([[3], [6]]) + step.layer if step.is_prefill else None

    with compress(subject.model, policy):
        output, cache = generate_real_tokens(subject.model, ids, 3)
    subject.assert_generated(output, policy)
    assert [view(cache).stored_tokens(layer) for layer in range(3)] == [11, 10, 9]


@on_subjects(["llama"], ["eager", "sdpa"])
def test_a_mask_that_frees_nothing_still_hides(subject, ids):
    cache = dynamic_cache()
    with compress(subject.model, second_head_is_short):
        logits = decode(subject.model, ids, cache, [8, 9, 11])
    subject.assert_close(logits, subject.oracle(ids, [8, 9, 11], second_head_is_short))
    with pytest.raises(UnsupportedCacheError, match=r"go on inside kvcompat\.compress"):
        forward(subject.model, cache, ids[:, 11:])
    view(cache).truncate(10)
    with compress(subject.model, keep_all), pytest.raises(UnsupportedCacheError, match="mask or state no longer fits"):
        stock_forward(subject.model, ids[:, 10:], cache)


@on_subjects(["llama"], ["sdpa"])
def test_beams_under_masks_on_a_quantized_cache(subject, padded):
    def policy(step):
        return step.positions >= padded.new_tensor([[5], [8]]) if step.is_prefill else None

    need_backend("hqq")
    subject.tolerance = logit_tolerance(8)
    cache = quantized_cache(subject.model.config, bits=8, group_size=16, residual_length=2)
    with compress(subject.model, policy):
        output, _ = generate_real_tokens(subject.model, padded, 4, cache, **beam_options(3))
    subject.assert_generated(output, policy)


def test_a_second_policy_sees_what_the_first_left(llama, ids):
    steps = []
    with on_attention(llama, steps.append), compress(llama, lambda step: [9, 2, 11]), on_attention(llama, steps.append):
        stock_forward(llama, ids, dynamic_cache())
    left = steps[0].weights(3)[..., [9, 2, 11]]
    assert steps[1].positions[0, 0].tolist() == [9, 2, 11]
    assert_close(steps[1].weights(3), left / left.sum(-1, keepdim=True))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, dynamic_cache, lambda cache: pickle.loads(pickle.dumps(cache))])
def test_state_follows_its_tokens(llama, padded, duplicate):
    def policy(step):
        new = step.queries.shape[2]
        if not step.is_prefill:
            assert torch.equal(step.state["keys"][:, :, :-new], step.keys[:, :, :-new])
            assert not step.state["keys"][:, :, -new:].any()
            checked.append(step.layer)
        step.state["keys"] = step.keys
        return at_every_step(step) if step.positions.max() < 9 else None

    cache, rows, checked = dynamic_cache(), [1, 1, 0], []
    with compress(llama, policy):
        decode(llama, padded, cache, [8, 9, 11])
        cache = duplicate(cache)
        view(cache).reorder(rows)
        view(cache).truncate(10)
        decode(llama, padded[rows], cache, [12], start=10)
    assert checked == [0, 1, 2] * 3


def test_state_does_not_outlive_its_sequence(llama, ids):
    def count(step):
        step.state["passes"] = step.state.get("passes", torch.zeros_like(step.positions)) + 1
        counts.append(int(step.state["passes"].max()))

    cache, counts = dynamic_cache(), []
    with on_attention(llama, count):
        decode(llama, ids, cache, [8, 9])
        view(cache).reset()
        decode(llama, ids, cache, [8])
    assert counts == [1, 1, 1, 2, 2, 2, 1, 1, 1]


def test_state_that_cannot_be_followed_is_refused(llama, ids):
    def by_row(step):
        step.state["row"] = torch.arange(2, device=ids.device)[:, None, None].expand(step.keys.shape[:3])

    with compress(llama, by_row), pytest.raises(UnsupportedCacheError, match="two rows hold the same keys"):
        decode(llama, ids[[0, 0]], dynamic_cache(), [8, 9])
    wrong_shape = pytest.raises(ValueError, match=r"state\['x'\] must be a tensor whose shape begins with \[2, 2, 12\]")
    with compress(llama, lambda step: step.state.update(x=ids)), wrong_shape:
        stock_forward(llama, ids, dynamic_cache())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "swap", [lambda rows: rows.copy_(rows.flip(0)), lambda rows: setattr(rows, "data", rows.flip(0))]
)
def test_rows_that_are_swapped_in_place_between_decode_steps(llama, ids, mode, swap):
    def policy(step):
        return uneven(step) if step.is_prefill else None

    cache = dynamic_cache()
    with mode(), compress(llama, policy):
        decode(llama, ids, cache, [8, 9, 10])
        for pair in view(cache):
            for tensor in pair:
                swap(tensor)
        logits = decode(llama, ids.flip(0), cache, [12], start=10)
    assert_close(logits.flip(0), evicted_logits("llama", ids, [8, 12], policy)[:, 10:])


def test_positions_after_an_edit_by_hand_are_not_guessed(llama, ids):
    cache = dynamic_cache()
    with compress(llama, shared):
        decode(llama, ids, cache, [8])
    for layer, (keys, values) in enumerate(view(cache)):
        view(cache)[layer] = keys.flip(2), values.flip(2)
    with compress(llama, lambda step: step.positions > 0), pytest.raises(ValueError, match="edited outside compress"):
        decode(llama, ids, cache, [9], start=8)


def test_a_step_that_a_user_makes(ids):
    trace = reference_forward("llama", ids)
    step = AttentionStep(0, trace.queries[0], *trace.layers[0], True)
    values = step.values.repeat_interleave(HEADS // KV_HEADS, 1)
    keys = step.keys.repeat_interleave(HEADS // KV_HEADS, 1)
    expected = torch.nn.functional.scaled_dot_product_attention(step.queries, keys, values, is_causal=True)
    assert_close(step.weights() @ values, expected)
    assert step.positions[1, 1].tolist() == list(range(12))


def test_values_that_a_policy_writes_are_kept(llama, ids):
    def merge(step):
        view(cache)[step.layer] = step.keys, step.values + 7
        return [0, 10, 11]

    cache = dynamic_cache()
    with compress(llama, merge):
        stock_forward(llama, ids, cache)
    for (_, values), (_, right) in zip(view(cache), reference_forward("llama", ids).layers, strict=True):
        assert_close(values, right[:, :, [0, 10, 11]] + 7)


def test_a_policy_that_shortens_its_layer_and_returns_indices_too(llama, ids):
    def both(step):
        view(cache)[step.layer] = step.keys[:, :, 4:], step.values[:, :, 4:]
        return [0, 1]

    cache = dynamic_cache()
    with compress(llama, both), pytest.raises(UnsupportedCacheError, match="stores 8 tokens, and the policy chose"):
        stock_forward(llama, ids, cache)


def restarting_at_8(cache):
    def policy(step):
        if step.layer == 2:
            kv = view(cache)
            for layer, (keys, values) in enumerate(kv):
                kv[layer] = keys[:, :, -8:], values[:, :, -8:]
            kv.seen_tokens = 8

    return policy


def test_seen_tokens_set_in_a_loop_is_honoured(llama, ids):
    cache = dynamic_cache()
    with compress(llama, restarting_at_8(cache)):
        logits = decode(llama, ids, cache, [11, 12])
    past = [(keys[:, :, 3:], values[:, :, 3:]) for keys, values in reference_forward("llama", ids[:, :11]).layers]
    assert_close(logits[:, 11:], reference_forward("llama", ids[:, 11:], past=past, start=8).logits)


def test_seen_tokens_set_during_generate_is_refused(llama, ids):
    cache = dynamic_cache()
    with compress(llama, restarting_at_8(cache)), pytest.raises(UnsupportedCacheError, match="changed from 12 to 8"):
        generate_real_tokens(llama, ids, 3, cache)


def test_a_cache_whose_lists_are_not_all_of_its_tokens(ids, device):
    class Split(ListCache):
        def update(self, keys, values, layer, *args, **kwargs):
            whole = super().update(keys, values, layer, *args, **kwargs)
            self.older = whole[0][:, :, :-2]
            self.key_cache[layer], self.value_cache[layer] = keys[:, :, -2:], values[:, :, -2:]
            return whole

        def get_seq_length(self, layer_idx=0):
            return super().get_seq_length(layer_idx) + (self.older.shape[2] if self.key_cache else 0)

    model = shared_model("mistral", "eager", device=device)
    with compress(model, shared), pytest.raises(UnsupportedCacheError, match="`older`"):
        stock_forward(model, ids, Split())
