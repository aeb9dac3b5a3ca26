"""What goes wrong with stock dynamic caches and `generate`, beside the shims where they have a part in it."""

import pytest
import torch
from transformers import cache_utils
from transformers.cache_utils import DynamicCache

from .. import dynamic_cache, find_cache, view
from ..testing.caches import seen_by_attention
from ..testing.models import generate, prefilled, tiny_model
from ..testing.oracle import assert_close, assert_generated, assert_layers, uncached_logits
from ..testing.weights import PAD
from .needs import absent_unless, both_ways, need_data_argument, need_option


@pytest.mark.feature("copy")
@both_ways
def test_a_cache_from_pairs(way, pairs):
    if way == "stock":
        need_data_argument()
    cache = DynamicCache(pairs) if way == "stock" else dynamic_cache(pairs)
    assert (len(cache), cache.get_seq_length()) == (3, 6), "the pairs were dropped or shifted"
    assert_layers(seen_by_attention(cache, pairs), pairs)


@pytest.mark.feature("copy")
@both_ways
def test_rebuilding_a_sliding_cache(way, sliding_model, ids):
    if way == "stock":
        absent_unless(hasattr(cache_utils, "DynamicSlidingWindowLayer"), "sliding layers")
    cache = prefilled(sliding_model, ids[:, :9])
    twin = DynamicCache(list(cache)) if way == "stock" else dynamic_cache(cache)
    assert twin.get_seq_length() == 9, "the length was lost"


@pytest.mark.feature("reset")
@both_ways
def test_generating_after_the_caches_own_reset(way, llama, ids):
    cache = prefilled(llama, ids[:, :5].flip(1))
    if way == "stock":
        absent_unless(hasattr(cache, "reset"), "reset()")
    (cache if way == "stock" else view(cache)).reset()
    assert_generated(llama, ids, generate(llama, ids, 3, cache)[0])


@pytest.mark.feature("read")
@both_ways
def test_the_capacity_of_a_new_cache(way):
    cache = DynamicCache()
    if way == "stock":
        absent_unless(hasattr(cache, "get_max_length"), "get_max_length()")
    assert (cache.get_max_length() if way == "stock" else view(cache).max_tokens) in (None, -1)


@pytest.mark.feature("read")
@both_ways
def test_the_first_layer_finds_an_empty_cache(way, ids, device):
    model, lengths = tiny_model("llama", device=device), []
    if way == "stock":
        absent_unless("key_cache" in vars(DynamicCache()), "key_cache list")

    def note(_, args, kwargs):
        cache = find_cache(args, kwargs)
        lengths.append(len((cache if way == "stock" else view(cache)).key_cache))

    model.model.layers[0].self_attn.register_forward_pre_hook(note, with_kwargs=True)
    generate(model, ids, 2)
    assert lengths == [0, 3], "generate filled the list with placeholders"


@pytest.mark.feature("uncached-generate")
def test_generate_without_a_cache(llama, ids):
    assert_generated(llama, ids, generate(llama, ids, 4, use_cache=False)[0])


@pytest.mark.feature("chunked-prefill")
@pytest.mark.parametrize("origin", ["own-cache", "given-cache"])
def test_chunked_prefill(llama, ids, origin):
    need_option("prefill_chunk_size")
    # 4.51 compiles the model for this, which takes minutes.
    with torch.compiler.set_stance("force_eager"):
        output, _ = generate(llama, ids, 3, dynamic_cache() if origin == "given-cache" else None, prefill_chunk_size=5)
    assert_generated(llama, ids, output)


@pytest.mark.feature("prompt-lookup")
def test_prompt_lookup_past_the_window(sliding_model, ids):
    need_option("prompt_lookup_num_tokens")
    # Every token has come before, so there is always a guess to reject. Many releases need an end token.
    prompt = torch.arange(1, 50, device=ids.device)[None]
    output, _ = generate(sliding_model, prompt, 6, prompt_lookup_num_tokens=3, eos_token_id=PAD)
    expected = uncached_logits(sliding_model, output.sequences)[0, 48:-1].argmax(-1)
    assert len(expected) >= 6
    assert_close(output.sequences[0, 49:], expected, "tokens")
