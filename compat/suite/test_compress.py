"""Decoding after `compress` has evicted, against whole passes in which the evicted tokens are masked."""

import copy
import pickle

import pytest
import torch

from .. import compress, dynamic_cache, fa2, on_attention, view
from ..testing.models import cache_keyword, decode, forward, generate_real_tokens, stock_forward, tiny_model
from ..testing.oracle import assert_layers, beam_options
from ..testing.reference import reference_forward
from ..testing.weights import PAD
from .policies import at_every_step, by_content, scattered, shared
from .subjects import keep_all, on_subjects

pytestmark = pytest.mark.feature("compress")

each_model = on_subjects()
in_float32 = on_subjects(attentions=["eager", "sdpa"])
one_model = on_subjects(["llama"], ["sdpa"])


def check_generate(subject, ids, policy, **options):
    with compress(subject.model, policy):
        output, cache = generate_real_tokens(subject.model, ids, 4, **options)
    subject.assert_generated(output, policy)
    return view(cache)


def check_loop(subject, ids, policy, ends):
    with compress(subject.model, policy):
        logits = decode(subject.model, ids, dynamic_cache(), ends)
    subject.assert_close(logits[ids != PAD], subject.oracle(ids, ends, policy)[ids != PAD])


@each_model
def test_generate_with_other_tokens_in_each_head_and_layer(subject, ids):
    kv = check_generate(subject, ids, scattered)
    assert [kv.seen_tokens, *map(kv.stored_tokens, range(3))] == [15, 9, 8, 7]


@each_model
def test_generate_a_padded_batch(subject, padded):
    check_generate(subject, padded, shared)
    if subject.flash_calls is not None:
        assert subject.flash_calls == ["flash_attn_varlen_func"] * 12


@each_model
def test_generate_padded_beams_evicting_at_every_step(subject, padded):
    kv = check_generate(subject, padded, at_every_step, **beam_options(3))
    assert [kv.seen_tokens, *map(kv.stored_tokens, range(3))] == [15, 5, 6, 7]


@in_float32
def test_generate_beams_that_keep_different_padding(subject, padded):
    check_generate(subject, padded, by_content, **beam_options(3))


@each_model
def test_generate_twice_on_one_cache(subject, ids):
    with compress(subject.model, at_every_step):
        first, cache = generate_real_tokens(subject.model, ids, 3)
    with compress(subject.model, at_every_step):
        second, cache = generate_real_tokens(subject.model, torch.cat([first.sequences, ids[:, :2]], 1), 3, cache)
    subject.assert_generated(second, at_every_step, earlier=[12, 13, 14])
    assert view(cache).seen_tokens == 19


@each_model
def test_generate_twice_with_padding_in_between(subject, padded):
    with compress(subject.model, scattered):
        first, cache = generate_real_tokens(subject.model, padded, 2)
        second, _ = generate_real_tokens(subject.model, torch.cat([first.sequences, padded[:, 2:6]], 1), 3, cache)
    subject.assert_generated(second, scattered, earlier=[12, 13])


@each_model
def test_a_forward_with_neither_positions_nor_mask(subject, ids):
    check_loop(subject, ids, at_every_step, [8, 9, 11, 12])


@each_model
def test_a_padded_forward_of_several_tokens(subject, padded):
    check_loop(subject, padded, shared, [8, 9, 12])


@on_subjects(["llama", "mistral"], ["eager", "sdpa"])
def test_the_cache_that_the_model_makes(subject, ids):
    with compress(subject.model, scattered):
        cache = getattr(subject.model(ids[:, :8], use_cache=True), cache_keyword(subject.model))
        inputs = {"inputs_embeds": subject.model.get_input_embeddings()(ids[:, 8:]), "use_cache": True}
        hidden = subject.model.model(**inputs, **{cache_keyword(subject.model): cache})[0]
    subject.assert_close(subject.model.lm_head(hidden), subject.oracle(ids, [8, 12], scattered)[:, 8:])


@one_model
def test_the_cache_holds_the_chosen_tokens_in_their_order(subject, ids):
    cache, kept = dynamic_cache(), [9, 0, 4]
    with compress(subject.model, lambda step: kept):
        stock_forward(subject.model, ids, cache)
    layers = reference_forward("llama", ids).layers
    assert_layers(view(cache), [(keys[:, :, kept], values[:, :, kept]) for keys, values in layers])


@one_model
def test_keeping_every_token_changes_nothing(subject, padded):
    with compress(subject.model, lambda step: torch.arange(step.keys.shape[2]).flip(0)):
        output, _ = generate_real_tokens(subject.model, padded, 3)
    subject.assert_generated(output, keep_all)


@one_model
def test_policies_apply_one_after_the_other(subject, padded):
    def second(step):
        return [1, 3] if step.is_prefill else None

    with compress(subject.model, shared), compress(subject.model, second):
        output, _ = generate_real_tokens(subject.model, padded, 3)
    subject.assert_generated(output, lambda step: [2, 7] if step.is_prefill else None)


@one_model
@pytest.mark.parametrize("duplicate", [copy.deepcopy, dynamic_cache, lambda cache: pickle.loads(pickle.dumps(cache))])
def test_a_padded_cache_that_is_copied_reordered_and_rolled_back(subject, padded, duplicate):
    cache, rows = dynamic_cache(), [1, 1, 0]
    with compress(subject.model, scattered):
        decode(subject.model, padded, cache, [8, 11])
    cache = duplicate(cache)
    cache.reorder_cache(torch.tensor(rows, device=padded.device))
    view(cache).truncate(9)
    with on_attention(subject.model, keep_all):
        logits = decode(subject.model, padded[rows], cache, [12], start=9)
    subject.assert_close(logits, subject.oracle(padded, [8, 12], scattered)[rows, 9:])


@on_subjects(["mistral"])
def test_generate_on_a_cache_shortened_by_hand(subject, ids):
    cache = dynamic_cache()
    with compress(subject.model, keep_all):
        stock_forward(subject.model, ids[:, :8], cache)
        for layer, (keys, values) in enumerate(view(cache)):
            view(cache)[layer] = keys[:, :, [0, 2, 5, 7]], values[:, :, [0, 2, 5, 7]]
        output, _ = generate_real_tokens(subject.model, ids, 3, cache)
    subject.assert_generated(output, shared, earlier=[8])


@on_subjects(["llama"], ["eager"])
def test_attention_weights_leave_out_each_heads_padding(subject, padded):
    cache, steps, mask = dynamic_cache(), [], (padded != PAD).long()
    with compress(subject.model, scattered):
        decode(subject.model, padded, cache, [11])
    with on_attention(subject.model, steps.append):
        inputs = {"attention_mask": mask, "output_attentions": True, cache_keyword(subject.model): cache}
        attentions = subject.model(padded[:, 11:], use_cache=True, **inputs).attentions
    assert any((step.is_padding[:, 0] != step.is_padding[:, 1]).any() for step in steps)
    for step, weights in zip(steps, attentions, strict=True):
        assert torch.equal(weights[:, ::2, 0] == 0, step.is_padding)


def test_the_flash_kernel_can_read_what_is_kept(ids, device):
    model, cache = tiny_model("mistral", device=device).half(), dynamic_cache()
    with compress(model, scattered):
        forward(model, ids, cache)
    assert [keys.shape[2] for keys, _ in view(cache)] == [6, 5, 4]
    for pair in view(cache):
        keys, values = (tensor.transpose(1, 2) for tensor in pair)
        fa2.check(keys[:, -1:], keys, values)
        assert (fa2.repair(keys) is keys, fa2.repair(values) is values) == (True, True)
        assert all(tensor.is_contiguous() for tensor in pair)
