"""What `on_attention` shows, and that the hooks leave nothing behind."""

import copy
import sys
import threading
from contextlib import ExitStack

import pytest
import torch

from .. import UnsupportedCacheError, compress, dynamic_cache, on_attention, static_cache, view
from ..shims._attention import decoders
from ..testing.eviction import evicted_logits
from ..testing.families import TAKING_HOOKS
from ..testing.models import decode, generate_real_tokens, stock_forward, tiny_model
from ..testing.oracle import assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward
from ..testing.stock import stock_static
from ..testing.weights import KV_HEADS, LAYERS, PAD
from .needs import need_class, need_static
from .policies import scattered, shared
from .subjects import keep_all, on_subjects

pytestmark = pytest.mark.feature("on-attention")


def check_steps(steps, trace, ends, check=assert_close):
    assert [(step.layer, step.is_prefill) for step in steps] == [(i, n == ends[0]) for n in ends for i in range(LAYERS)]
    for index, step in enumerate(steps):
        first, stop = [0, *ends][index // LAYERS : index // LAYERS + 2]
        check(step.queries, trace.queries[step.layer][:, :, first:stop], "queries")
        check(step.keys, trace.layers[step.layer][0][:, :, :stop], "keys")
        check(step.values, trace.layers[step.layer][1][:, :, :stop], "values")


@on_subjects()
def test_queries_keys_and_values(subject, ids):
    steps, trace = [], reference_forward(subject.family, ids)
    with on_attention(subject.model, lambda step: steps.append(step) or [0]):  # What it returns is ignored.
        logits = decode(subject.model, ids, dynamic_cache(), [8, 9, 12])
    subject.assert_close(logits, trace.logits)
    check_steps(steps, trace, [8, 9, 12], subject.assert_close)


def test_without_a_cache(model, family, ids):
    steps = []
    with on_attention(model, steps.append):
        uncached_logits(model, ids)
    check_steps(steps, reference_forward(family, ids), [12])


def test_a_static_cache(llama, ids):
    need_static()
    steps = []
    with on_attention(llama, steps.append):
        decode(llama, ids, static_cache(llama.config, batch_size=2, max_tokens=20), [8, 9])
    check_steps(steps, reference_forward("llama", ids), [8, 9])


def test_a_sliding_layer_shows_every_key_that_it_attended_to(sliding_model, ids):
    steps = []
    with on_attention(sliding_model, steps.append):
        decode(sliding_model, ids, dynamic_cache(config=sliding_model.config), [8, 10])
    # The first layer's keys do not depend on the window.
    keys, values = reference_forward("mistral", ids[:, :10]).layers[0]
    assert_close(steps[0].keys, keys[:, :, :8])
    assert_close(steps[LAYERS].keys[:, :, -5:], keys[:, :, -5:])
    assert_close(steps[LAYERS].values[:, :, -5:], values[:, :, -5:])


def test_a_full_static_window_shows_the_keys_from_before_it_slid(sliding_model, ids, device):
    need_class("StaticSlidingWindowLayer")
    steps = []
    with on_attention(sliding_model, steps.append):
        decode(sliding_model, ids, stock_static(sliding_model.config, 2, 20, device), [8, 9])
    keys, values = reference_forward("mistral", ids[:, :9]).layers[0]
    assert_close(steps[LAYERS].keys[:, :, -4:], keys[:, :, -4:], "keys")
    assert_close(steps[LAYERS].values[:, :, -4:], values[:, :, -4:], "values")


def test_the_padding_before_and_after_an_eviction(llama, padded):
    steps, is_padding = [], (padded == PAD)[:, None].expand(-1, KV_HEADS, -1)
    with on_attention(llama, steps.append), compress(llama, shared):
        decode(llama, padded, dynamic_cache(), [8, 10])
    assert torch.equal(steps[0].is_padding, is_padding[:, :, :8])
    assert torch.equal(steps[-1].is_padding, is_padding[:, :, [0, 2, 5, 7, 8, 9]])


def attributes(model):
    owners = [*model.modules(), sys.modules[type(model).__module__]]
    return [{name: id(value) for name, value in vars(owner).items() if callable(value)} for owner in owners]


def test_exit_restores_everything_after_an_exception_too(model, ids):
    expected, before, steps = uncached_logits(model, ids), attributes(model), []
    with pytest.raises(ZeroDivisionError), on_attention(model, steps.append), compress(model, lambda step: 1 / 0):
        generate_real_tokens(model, ids, 2)
    assert attributes(model) == before
    assert torch.equal(uncached_logits(model, ids), expected)
    assert len(steps) == 1


def test_two_models_left_in_the_order_of_entry(llama, eager_llama, ids):
    before, steps, first, second = attributes(llama), [], ExitStack(), ExitStack()
    with first, second:
        first.enter_context(on_attention(llama, steps.append))
        second.enter_context(compress(eager_llama, scattered))
        assert_close(decode(llama, ids, dynamic_cache(), [8, 12]), reference_forward("llama", ids).logits)
        first.close()
        logits = decode(eager_llama, ids, dynamic_cache(), [8, 12])
    assert_close(logits, evicted_logits("llama", ids, [8, 12], scattered))
    check_steps(steps, reference_forward("llama", ids), [8, 12])
    assert attributes(llama) == before


def test_two_threads_that_take_turns_within_each_layer(ids, device):
    models, policies, results = [tiny_model(device=device) for _ in range(2)], [shared, scattered], {}
    barrier = threading.Barrier(2, timeout=60)

    def wait_for_the_other(*_):
        barrier.wait()

    def work(index):
        with compress(models[index], policies[index]):
            results[index] = decode(models[index], ids.roll(index, 0), dynamic_cache(), [8, 12])

    for model in models:
        for layer in model.model.layers:
            layer.self_attn.q_proj.register_forward_hook(wait_for_the_other)
    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, policy in enumerate(policies):
        assert_close(results[index], evicted_logits("llama", ids.roll(index, 0), [8, 12], policy))


def test_passes_that_run_within_a_generate_are_not_its_own(llama, eager_llama, ids):
    def evict_elsewhere(so_far, scores):
        for model in (llama, eager_llama):
            stock_forward(model, ids, dynamic_cache())
        return scores

    def long_prompts_only(step):
        return shared(step) if step.keys.shape[2] == 12 else None

    with compress(llama, long_prompts_only), compress(eager_llama, shared):
        output, cache = generate_real_tokens(llama, ids[:, :4], 3, logits_processor=[evict_elsewhere])
    assert_layers(view(cache), reference_forward("llama", output.sequences[:, :-1]).layers)


def test_a_copy_made_inside_the_block_runs_its_own_weights(llama, ids):
    steps = []
    with on_attention(llama, steps.append):
        twin = copy.deepcopy(llama)
        twin.model.norm.weight.zero_()
        assert not uncached_logits(twin, ids).any()
    assert steps == []


def test_a_forward_that_hides_its_queries_is_refused(ids, device):
    model = tiny_model(device=device)
    model.model.layers[1].self_attn.forward = lambda hidden_states, **_: (hidden_states, None)
    with on_attention(model, keep_all), pytest.raises(UnsupportedCacheError, match="apply_rotary_pos_emb"):
        stock_forward(model, ids, dynamic_cache())


def test_every_family_that_the_hooks_accept_is_tested():
    assert decoders.FAMILIES == TAKING_HOOKS
