"""What `compress` cannot make right, it must refuse."""

import pytest
import torch

from .. import ListCache, UnsupportedCacheError, compress, dynamic_cache, static_cache, view
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate_real_tokens, stock_forward, tiny_model
from ..testing.oracle import assert_close
from .needs import need_static
from .policies import shared
from .subjects import keep_all, shared_model

pytestmark = pytest.mark.feature("compress")


@pytest.fixture
def mistral(device):
    return shared_model("mistral", "eager", device=device)


def evicted(model, ids):
    cache = dynamic_cache()
    with compress(model, shared):
        decode(model, ids, cache, [8])
    return cache


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ([0, 12], IndexError, "include 12, out of range for 12"),
        ([-1, 3], IndexError, "include -1"),
        ([3, 1, 3], ValueError, "repeat a token"),
        ([], ValueError, "at least one"),
        ([0.0, 1.0], TypeError, "must be integers"),
        ([True] * 11, ValueError, r"mask must have shape \[12\] or \[2, 2, 12\], not \[11\]"),
        ([False] * 12, ValueError, "mask must keep at least one"),
        ([[0, 1], [2, 3]], ValueError, r"\[kept\] or \[2, 2, kept\], not \[2, 2\]"),
        ([[[0]] * 4] * 2, ValueError, r"not \[2, 4, 1\]"),
        (slice(0, 4), TypeError, "not this slice"),
    ],
)
def test_bad_indices(mistral, ids, indices, error, message):
    cache = dynamic_cache()
    with compress(mistral, lambda step: indices), pytest.raises(error, match=f"layer 0: .*{message}"):
        stock_forward(mistral, ids, cache)
    assert view(cache).stored_tokens(0) == 12


def test_bad_arguments(mistral):
    with pytest.raises(TypeError, match="policy must be a function"):
        compress(mistral, [0, 1])
    with pytest.raises(TypeError, match="expected a transformers model"):
        compress(mistral.config, shared)
    with pytest.raises(UnsupportedCacheError, match=r"Linear.*no part of it takes a cache"):
        compress(mistral.lm_head, shared)


def test_no_cache(mistral, ids):
    with compress(mistral, shared), pytest.raises(ValueError, match="use_cache=True"):
        mistral(ids, use_cache=False)


def test_a_mask_of_the_wrong_width(mistral, padded):
    cache, mask = evicted(mistral, padded), (padded != 0).long()
    with compress(mistral, keep_all), pytest.raises(ValueError, match=r"has 5 columns.*8 tokens seen"):
        stock_forward(mistral, padded[:, 8:9], cache, attention_mask=mask[:, [0, 2, 5, 7, 8]])


def test_a_mask_of_four_dimensions(mistral, ids):
    cache, mask = evicted(mistral, ids), torch.zeros(2, 1, 1, 5, device=ids.device)
    with compress(mistral, keep_all), pytest.raises(UnsupportedCacheError, match="attention mask of shape"):
        stock_forward(mistral, ids[:, 8:9], cache, attention_mask=mask)


def test_a_padded_cache_that_goes_on_without_its_mask(mistral, padded):
    cache = evicted(mistral, padded)
    with compress(mistral, keep_all), pytest.raises(UnsupportedCacheError, match="which tokens of layer 0 are padding"):
        stock_forward(mistral, padded[:, 8:9], cache)


@pytest.mark.parametrize("policy", [keep_all, shared])
def test_a_padded_cache_shortened_by_hand(mistral, padded, policy):
    cache = dynamic_cache()
    with compress(mistral, policy):
        decode(mistral, padded, cache, [8])
        for layer, (keys, values) in enumerate(view(cache)):
            view(cache)[layer] = keys[:, :, 1:], values[:, :, 1:]
        with pytest.raises(UnsupportedCacheError, match="which tokens of layer 0 are padding"):
            decode(mistral, padded, cache, [9], start=8)


@pytest.mark.parametrize("policy", [keep_all, shared])
@pytest.mark.parametrize("layer", [0, 2])
def test_a_cache_left_by_a_failed_pass(mistral, ids, policy, layer):
    cache = dynamic_cache()
    with compress(mistral, policy):
        decode(mistral, ids, cache, [8])
        with compress(mistral, lambda step: [99] if step.layer == layer else None), pytest.raises(IndexError):
            stock_forward(mistral, ids[:, 8:9], cache)
        with pytest.raises(UnsupportedCacheError, match="failed half way"):
            stock_forward(mistral, ids[:, 8:9], cache)
        view(cache).reset()
        assert_close(decode(mistral, ids, cache, [8, 12]), evicted_logits("mistral", ids, [8, 12], policy))


def test_a_crop_to_before_the_eviction(mistral, ids):
    cache = evicted(mistral, ids)
    for layer in range(3):
        view(cache)._storage.cut(layer, 3)
    with compress(mistral, keep_all), pytest.raises(UnsupportedCacheError, match="layer 0 is out of step"):
        stock_forward(mistral, ids[:, 7:8], cache)


def test_tokens_that_are_fed_again(mistral, ids):
    cache = evicted(mistral, ids)
    with compress(mistral, keep_all), pytest.raises(ValueError, match="has 12 columns"):
        stock_forward(mistral, ids[:, view(cache).stored_tokens(0) :], cache, attention_mask=torch.ones_like(ids))


def test_a_generate_that_is_not_hooked(mistral, ids):
    bound_early = mistral.generate
    with compress(mistral, shared), pytest.raises(UnsupportedCacheError, match="inside the block"):
        bound_early(ids, max_new_tokens=2)
    with compress(mistral.model, shared), pytest.raises(UnsupportedCacheError, match="the model that generates"):
        mistral.generate(ids, max_new_tokens=2)


def test_attention_that_is_not_causal(ids, device):
    model = tiny_model("mistral", device=device)
    model.config.is_causal = False
    with compress(model, shared), pytest.raises(UnsupportedCacheError, match="causal"):
        stock_forward(model, ids, dynamic_cache())


def test_generate_with_no_new_token(mistral, ids):
    cache = evicted(mistral, ids)
    with compress(mistral, keep_all), pytest.raises(ValueError, match="Pass the whole sequence"):
        generate_real_tokens(mistral, ids[:, :8], 2, cache)


def test_assisted_generation(mistral, ids):
    with compress(mistral, shared), pytest.raises(UnsupportedCacheError, match="assisted generation"):
        generate_real_tokens(mistral, ids[:1].repeat(1, 2), 4, prompt_lookup_num_tokens=2, eos_token_id=1)


def test_a_sliding_window_once_it_matters(ids, device):
    model = tiny_model("mistral", device=device, window=11)
    cache = dynamic_cache(config=model.config)
    with compress(model, shared):
        assert_close(decode(model, ids, cache, [8, 10]), evicted_logits("mistral", ids, [8, 10], shared))
        with pytest.raises(UnsupportedCacheError, match="sliding window of 11"):
            decode(model, ids, cache, [12], start=10)
        with pytest.raises(UnsupportedCacheError, match="sliding window of 11"):
            decode(model, ids, dynamic_cache(config=model.config), [12])


def test_a_cache_with_other_state_for_each_token(mistral, ids):
    cache = ListCache()
    cache.scores = [torch.zeros(12)]
    with compress(mistral, shared), pytest.raises(UnsupportedCacheError, match="would leave `scores` behind"):
        stock_forward(mistral, ids, cache)


def test_a_static_cache(llama, ids):
    need_static()
    with compress(llama, shared), pytest.raises(UnsupportedCacheError, match="dynamic and quantized caches only"):
        stock_forward(llama, ids, static_cache(llama.config, batch_size=2, max_tokens=20))


def test_layers_from_which_a_static_cache_was_taken(ids, device):
    model = tiny_model("llama", "eager", device=device)
    right = view(evicted(model, ids)).stored_tokens(0)
    for layer in model.model.layers:
        layer.self_attn.past_key_value = None
    if hasattr(model, "_setup_cache"):
        with pytest.raises(UnsupportedCacheError, match="ignores every cache"):
            evicted(model, ids)
    else:
        assert view(evicted(model, ids)).stored_tokens(0) == right < 8
