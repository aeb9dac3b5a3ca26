"""Sliding-window and hybrid caches, where stored tokens differ from seen ones. The window is 4."""

import inspect

import pytest
import torch
import transformers

from .. import UnsupportedCacheError, dynamic_cache, static_cache, view
from ..testing.caches import select
from ..testing.models import decode, generate, prefilled, tiny_model
from ..testing.oracle import assert_close, assert_generated, assert_layers, uncached_logits
from ..testing.reference import reference_forward
from ..testing.stock import sliding_implementation, stock_static
from .needs import absent_unless, both_ways, need_static, takes_static_cache

PROMPTS = pytest.mark.parametrize("length", [2, 9], ids=["short", "long"])


@pytest.mark.feature("sliding-window")
@PROMPTS
def test_stored_and_seen_after_generate(sliding_model, ids, length):
    output, cache = generate(sliding_model, ids[:, :length], 8)
    assert_generated(sliding_model, ids[:, :length], output)
    kv, exact = view(cache), reference_forward("mistral", output.sequences[:, :-1]).layers[:1]
    assert (kv.seen_tokens, kv.max_tokens) == (length + 7, None)
    assert kv.stored_tokens(0) in (3, length + 7)
    assert_layers([kv[0]], select(exact, tokens=slice(-kv.stored_tokens(0), None)))


@pytest.mark.feature("sliding-window")
def test_writing_and_reordering_a_window_that_has_slid(sliding_model, ids):
    cache, other = prefilled(sliding_model, ids[:, :9].flip(1)), prefilled(sliding_model, ids[:, :9])
    for layer, pair in enumerate(view(other)):
        view(cache)[layer] = pair
    view(cache).reorder([1, 0])
    swapped = ids.flip(0)
    assert_close(
        decode(sliding_model, swapped, cache, [10, 12], start=9), uncached_logits(sliding_model, swapped)[:, 9:]
    )


@pytest.mark.feature("sliding-window")
def test_a_layer_that_slides_refuses_what_it_cannot_hold(sliding_model, pairs):
    kv = view(dynamic_cache(pairs, config=sliding_model.config))
    slides = kv.stored_tokens(0) < 6  # Up to 4.55 a sliding model stores every token.
    if slides:
        with pytest.raises(ValueError, match="left the sliding window"):
            kv.truncate(5)
        with pytest.raises(ValueError, match="at most 3 tokens"):
            kv[0] = select(pairs, tokens=slice(4))[0]
        with pytest.raises(IndexError, match="built for 3 layers"):
            kv[3] = select(pairs, tokens=slice(1))[0]
    assert kv.seen_tokens == 6
    assert_layers(kv, select(pairs, tokens=slice(3 if slides else 0, None)))


@pytest.mark.feature("sliding-window")
def test_an_eviction_from_a_window_shortens_its_mask(sliding_model, pairs):
    cache, kept = dynamic_cache(pairs, config=sliding_model.config), select(pairs, tokens=[3, 5])
    for layer, pair in enumerate(kept):
        view(cache)[layer] = pair
    assert (view(cache).seen_tokens, cache.get_seq_length(), view(cache).stored_tokens(0)) == (6, 6, 2)
    if hasattr(cache, "get_mask_sizes"):
        by_length = "query_length" in inspect.signature(transformers.DynamicCache.get_mask_sizes).parameters
        assert cache.get_mask_sizes(1 if by_length else torch.tensor([6]), 0) == (3, 4)
    assert_layers(view(cache), kept)


@pytest.fixture
def need_static_sliding():
    need_static()
    absent_unless(takes_static_cache(transformers.MistralModel), "static cache for models other than Llama")


@pytest.mark.feature("static-sliding")
@PROMPTS
@both_ways
def test_generate_on_fixed_buffers(way, length, need_static_sliding, ids, device):
    model, prompt = tiny_model("mistral", device=device, window=4), ids[:, :length]
    if way == "stock":
        output, _ = generate(model, prompt, 8, cache_implementation=sliding_implementation())
    else:
        output, _ = generate(model, prompt, 8, static_cache(model.config, batch_size=2, max_tokens=20))
    assert_generated(model, prompt, output)


@pytest.mark.feature("static-sliding")
def test_a_made_cache_keeps_and_counts_every_token(need_static_sliding, sliding_model, ids):
    cache = static_cache(sliding_model.config, batch_size=2, max_tokens=20)
    decode(sliding_model, ids, cache, [3, 4, 5, 11])
    kv = view(cache)
    assert (kv.seen_tokens, kv.stored_tokens(0), kv.max_tokens) == (11, 11, 20)
    kv.truncate(6)
    assert_close(decode(sliding_model, ids, cache, [7, 12], start=6), uncached_logits(sliding_model, ids)[:, 6:])


@pytest.mark.feature("static-sliding")
@both_ways
def test_a_full_window_gives_its_count_or_refuses(way, need_static_sliding, sliding_model, pairs, device):
    config = sliding_model.config
    made = static_cache(config, batch_size=2, max_tokens=20)
    cache = stock_static(config, 2, 20, device, "SlidingWindowCache") if way == "stock" else made
    for layer, pair in enumerate(pairs):
        cache.update(*pair, layer, {"cache_position": torch.arange(6, device=device)})
    kv = view(cache)
    assert_layers(kv, select(pairs, tokens=slice(-4 if way == "stock" else 0, None)))
    if int(cache.get_seq_length()) == 6:
        assert kv.seen_tokens == 6
    else:
        with pytest.raises(UnsupportedCacheError, match="keeps no count"):
            kv.seen_tokens  # noqa: B018
    if way == "stock":
        with pytest.raises(UnsupportedCacheError, match="cannot change"):
            kv[0] = select(pairs, tokens=[0])[0]
    kv.reset()
    assert (len(kv), kv.seen_tokens, int(cache.get_seq_length())) == (0, 0, 0)


@pytest.fixture
def gemma(device):
    absent_unless(hasattr(transformers, "Gemma2Config"), "Gemma 2")
    return tiny_model("gemma2", device=device, window=4)


@pytest.mark.feature("hybrid")
@PROMPTS
def test_gemma_generates_on_its_default_cache(gemma, ids, length):
    assert_generated(gemma, ids[:, :length], generate(gemma, ids[:, :length], 8)[0])


@pytest.mark.feature("hybrid")
def test_a_view_on_gemmas_layers(gemma, ids):
    projected = []
    for layer in gemma.model.layers:
        layer.self_attn.v_proj.register_forward_hook(lambda _, __, values: projected.append(values))
    cache = generate(gemma, ids, 3)[1]
    kv = view(cache)
    assert (len(kv), kv.seen_tokens, kv.stored_tokens(1)) == (3, 14, 14)
    for layer in range(3):
        values = torch.cat(projected[layer::3], 1).unflatten(2, (2, -1)).transpose(1, 2)
        assert kv.stored_tokens(layer) in (3, 4, 14)
        assert_close(kv[layer][1], values[:, :, -kv.stored_tokens(layer) :], "values")
    if kv.stored_tokens(0) < 14:
        with pytest.raises(ValueError, match="left the sliding window"):
            kv.truncate(13)


@pytest.mark.feature("hybrid")
def test_gemma_on_a_made_cache_is_right_or_refused(gemma, ids):
    if not hasattr(gemma.config, "layer_types"):
        with pytest.raises(UnsupportedCacheError, match="needs its own HybridCache"):
            static_cache(gemma.config, batch_size=2, max_tokens=20)
        return
    assert_generated(gemma, ids, generate(gemma, ids, 6, static_cache(gemma.config, batch_size=2, max_tokens=20))[0])


@pytest.mark.feature("hybrid")
def test_a_second_hybrid_generate(gemma, ids):
    name = sliding_implementation().replace("sliding_window", "hybrid")
    for _ in range(2):
        output, _ = generate(gemma, ids, 3, cache_implementation=name)
    assert_generated(gemma, ids, output)
