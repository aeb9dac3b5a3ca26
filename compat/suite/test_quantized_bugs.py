"""What goes wrong with stock quantized caches, each beside the same steps through the shims."""

import pytest
import torch

from .. import quantized_cache, view
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import decode, generate
from ..testing.oracle import uncached_logits
from ..testing.rounding import assert_logits_rounded, assert_rounded
from ..testing.stock import quantized_options, stock_quantized
from ..testing.weights import token_ids
from .needs import absent_unless, both_ways, need_backend


@pytest.fixture
def new_cache(way, llama, device):
    need_backend("hqq")
    if way == "stock":
        return lambda: stock_quantized(llama.config, "hqq", 8, device)
    return lambda: quantized_cache(llama.config, bits=8, group_size=16, residual_length=4)


@pytest.fixture
def tokens(device):
    return random_pairs(10, device=device)


@pytest.mark.feature("quantized")
@both_ways
def test_a_loop_past_a_flush(way, new_cache, llama, device):
    ids = token_ids(2, 16, device=device)
    assert_logits_rounded(decode(llama, ids, new_cache(), range(8, 17)), uncached_logits(llama, ids), 8)


@pytest.mark.feature("quantized")
@both_ways
def test_eager_attention(way, new_cache, eager_llama, ids):
    assert_logits_rounded(decode(eager_llama, ids, new_cache(), [9, 10, 11, 12]), uncached_logits(eager_llama, ids), 8)


@pytest.mark.feature("quantized")
@both_ways
def test_a_padded_batch(way, new_cache, llama, padded):
    logits = decode(llama, padded, new_cache(), [9, 10, 11, 12])
    assert_logits_rounded(logits[1:, 4:], uncached_logits(llama, padded[1:, 4:]), 8)


@pytest.mark.feature("quantized")
@both_ways
def test_generate_with_quantization(way, new_cache, llama, ids, device):
    options = {"cache_implementation": "quantized", "cache_config": quantized_options("hqq", 8, device)}
    output, _ = generate(llama, ids, 3, **options) if way == "stock" else generate(llama, ids, 3, new_cache())
    assert_logits_rounded(torch.stack(output.scores, 1), uncached_logits(llama, output.sequences)[:, 11:-1], 8)


@pytest.mark.feature("quantized")
@both_ways
def test_the_length_of_every_layer(way, new_cache, tokens):
    cache = append(new_cache(), tokens)
    assert [cache.get_seq_length(layer) for layer in range(3)] == [10] * 3, "later layers are miscounted"


@pytest.mark.feature("quantized")
@both_ways
def test_native_reset(way, new_cache, tokens, device):
    cache, new = append(new_cache(), tokens), random_pairs(4, name="new", device=device)
    absent_unless(hasattr(cache, "reset"), "reset()")
    cache.reset()
    assert_rounded(seen_by_attention(append(cache, new), new), new, "hqq", 8, times=2)


@pytest.mark.feature("quantized")
@both_ways
def test_native_reorder(way, new_cache, tokens):
    cache = append(append(new_cache(), select(tokens, tokens=slice(9))), select(tokens, tokens=[9]))
    cache.reorder_cache(torch.tensor([1, 0]))
    assert_rounded(seen_by_attention(cache, tokens), select(tokens, rows=[1, 0]), "hqq", 8)


@pytest.mark.feature("quantized")
@both_ways
def test_native_crop(way, new_cache, tokens):
    cache = append(new_cache(), tokens)
    cache.crop(-2)
    assert_rounded(seen_by_attention(cache, tokens), select(tokens, tokens=slice(8)), "hqq", 8, times=2)
    assert cache.get_seq_length() == 8


@pytest.mark.feature("quantized-fp8")
@both_ways
def test_values_larger_than_the_prompts(way, llama, tokens, device):
    need_backend("fp8")
    config = llama.config
    cache = stock_quantized(config, "fp8", 8, device) if way == "stock" else quantized_cache(config, backend="fp8")
    larger = [(5 * keys, 5 * values) for keys, values in tokens]
    append(append(cache, tokens), larger)
    joined = [
        tuple(torch.cat(side, 2) for side in zip(*layer, strict=True)) for layer in zip(tokens, larger, strict=True)
    ]
    assert_rounded(view(cache), joined, "fp8", 8)
