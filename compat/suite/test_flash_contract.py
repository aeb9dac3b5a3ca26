"""`fa2.check` and `fa2.repair`, and whether the kernel can read what caches hold."""

import pytest
import torch

from .. import dynamic_cache, fa2, quantized_cache, static_cache, view
from ..testing.caches import append, random_pairs
from ..testing.models import forward, tiny_model
from ..testing.weights import seeded
from .needs import need_backend, need_static

pytestmark = pytest.mark.feature("flash-contract")


def half(*shape):
    return seeded("operand", *shape).half()


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def shifted(*shape):
    """Contiguous, but one element past an aligned address."""
    return torch.cat([half(1), half(*shape).flatten()])[1:].view(shape)


DENSE = {"q": half(2, 3, 4, 8), "k": half(2, 5, 2, 8), "v": half(2, 5, 2, 8)}
VARLEN = {
    **{"q": half(4, 4, 8), "k": half(9, 2, 8), "v": half(9, 2, 8)},
    **{"cu_seqlens_q": ints(0, 1, 4), "cu_seqlens_k": ints(0, 4, 9), "max_seqlen_q": 3, "max_seqlen_k": 5},
}
CACHED = {**DENSE, "cache_seqlens": ints(2, 1), "new_k": half(2, 3, 2, 8), "new_v": half(2, 3, 2, 8)}
PAGES = {"k": half(3, 256, 2, 8), "v": half(3, 256, 2, 8), "block_table": ints([0, 2], [1, -1])}
PAGED = {**CACHED, **PAGES, "cache_seqlens": ints(509, 253)}
# Continuous batching marks a spare row like this.
PAGED_DECODE = {**PAGED, "new_k": half(2, 1, 2, 8), "new_v": half(2, 1, 2, 8), "cache_seqlens": ints(7, -1)}
PAGED_VARLEN = {**VARLEN, **PAGES, "cu_seqlens_k": ints(0, 512, 768), "max_seqlen_k": 512}

# Each valid call is at its limits, and each change takes it just past one.
BREACHES = [
    (DENSE, {"k": half(2, 5, 2, 16)[..., ::2]}, "k has strides .* last must be 1"),
    (DENSE, {"v": shifted(2, 5, 2, 8)}, "v starts 2 bytes past a 16-byte boundary"),
    (DENSE, {"q": half(2, 3, 4, 12)[..., :8]}, "q has strides .* multiples of 8"),
    (DENSE, {"q": half(2, 3, 4, 8).float()}, "q has dtype torch.float32, and must be float16 or bfloat16"),
    (DENSE, {"v": half(2, 5, 2, 8).bfloat16()}, "v has dtype torch.bfloat16, and must have q's"),
    (DENSE, {"k": half(2, 5, 2, 8).to("meta")}, "k is on meta"),
    (DENSE, {"k": None}, "k must be a tensor"),
    (DENSE, {"q": half(6, 4, 8)}, r"q has shape \[6, 4, 8\]"),
    (DENSE, {"q": half(0, 3, 4, 8)}, "q has batch size 0"),
    (DENSE, {"q": half(1, 3, 4, 8)}, "k has batch size 2"),
    (DENSE, {"q": half(2, 3, 4, 264)}, "q has head size 264"),
    (DENSE, {"q": half(2, 3, 4, 16)}, "k has head size 8"),
    (DENSE, {"v": half(2, 4, 2, 8)}, "v has shape .* only one of them shortened"),
    (DENSE, {"k": half(2, 2, 5, 8), "v": half(2, 2, 5, 8)}, "k has 5 heads, which must divide q's 4"),
    (VARLEN, {"cu_seqlens_k": ints(0, 5, 10)}, "cu_seqlens_k ends at 10, but k has 9 rows.*shortened"),
    (VARLEN, {"cu_seqlens_q": ints(0, 2, 5)}, "cu_seqlens_q ends at 5, but q has 4 rows.*out of bounds"),
    (VARLEN, {"cu_seqlens_q": ints(0, 1, 3)}, "cu_seqlens_q ends at 3.*uninitialized"),
    (VARLEN, {"cu_seqlens_k": ints(1, 4, 9)}, "cu_seqlens_k is .* must start at 0"),
    (VARLEN, {"cu_seqlens_k": ints(0, 10, 9)}, "cu_seqlens_k is .* never decrease"),
    (VARLEN, {"cu_seqlens_k": ints(0, 9)}, "cu_seqlens_k has shape .* 3 entries"),
    (VARLEN, {"cu_seqlens_k": None}, "cu_seqlens_k must be an int32 tensor"),
    (VARLEN, {"cu_seqlens_q": ints(0, 1, 4).long()}, "cu_seqlens_q has dtype torch.int64"),
    (VARLEN, {"cu_seqlens_q": ints(0, 0, 1, 1, 4)[::2]}, "cu_seqlens_q has strides"),
    (VARLEN, {"max_seqlen_q": 2}, "max_seqlen_q is 2, .* longest sequence, 3"),
    (VARLEN, {"max_seqlen_k": torch.tensor(4)}, "max_seqlen_k is 4"),
    (CACHED, {"cache_seqlens": ints(1, 3)}, "reaches 3 and 3 tokens are new, but k_cache has a capacity of 5"),
    (CACHED, {"cache_seqlens": 3}, "capacity of 5"),
    (CACHED, {"cache_seqlens": ints(2, -1)}, "cache_seqlens holds -1"),
    (CACHED, {"cache_seqlens": 1, "k": half(3, 5, 2, 8), "v": half(3, 5, 2, 8)}, "cache_seqlens is an int"),
    (CACHED, {"q": half(2, 6, 4, 8)}, "q has 6 tokens, and with new keys must fit the capacity of 5"),
    (CACHED, {"cache_seqlens": None}, "cache_seqlens is missing"),
    (CACHED, {"cache_batch_idx": ints(1, 2)}, "cache_batch_idx holds 2, but k_cache has 2 rows"),
    (CACHED, {"cache_batch_idx": ints(1, 1)}, "cache_batch_idx repeats a row"),
    (CACHED, {"v": half(1, 5, 2, 8).expand(2, -1, -1, -1)}, "v_cache is written to"),
    (CACHED, {"k": half(1, 5, 2, 8), "v": half(1, 5, 2, 8)}, "k_cache has batch size 1"),
    (CACHED, {"new_k": half(2, 3, 1, 8), "new_v": half(2, 3, 1, 8)}, "the new k has shape"),
    (PAGED, {"cache_seqlens": ints(510, 253)}, "513 tokens in row 0, but block_table has a capacity of 512"),
    (PAGED, {"cache_seqlens": ints(509, 254)}, "block_table holds -1 in row 1"),
    (PAGED_DECODE, {"cache_seqlens": ints(7, -2)}, "cache_seqlens holds -2"),
    (PAGED, {"cache_seqlens": ints(7, -3)}, "cache_seqlens holds -3"),
    (PAGED, {"k": half(3, 128, 2, 8), "v": half(3, 128, 2, 8)}, "page size of 128"),
    (PAGED_VARLEN, {"block_table": ints([0, 3], [1, -1])}, "block_table holds 3 in row 0"),
]


@pytest.mark.parametrize(("valid", "change", "message"), BREACHES, ids=range(len(BREACHES)))
def test_each_rule(valid, change, message):
    fa2.check(**valid)
    with pytest.raises(fa2.ContractError, match=message):
        fa2.check(**{**valid, **change})


@pytest.mark.parametrize(("cu_q", "max_q"), [((0, 1, 3), 4), ((0, 1, 2), 1), ((0, 0, 0), 4)])
def test_lengths_for_too_few_queries_are_refused(cu_q, max_q):
    with pytest.raises(fa2.ContractError, match="leave the last rows uninitialized"):
        fa2.check(**{**VARLEN, "cu_seqlens_q": ints(*cu_q), "max_seqlen_q": max_q})


def test_spare_queries_after_an_empty_sequence_are_only_a_warning():
    padded = {**VARLEN, "cu_seqlens_q": ints(0, 1, 3, 3), "cu_seqlens_k": ints(0, 4, 8, 8)}
    with pytest.warns(fa2.ContractWarning, match="padded to a fixed size"):
        fa2.check(**padded)
    with pytest.raises(fa2.ContractError, match="out of bounds"):
        fa2.check(**{**padded, "k": half(7, 2, 8), "v": half(7, 2, 8)})


def test_keys_beyond_the_lengths_are_only_a_warning():
    with pytest.warns(fa2.ContractWarning, match="cu_seqlens_k ends at 8, but k has 9 rows"):
        fa2.check(**{**VARLEN, "cu_seqlens_k": ints(0, 4, 8)})


@pytest.mark.parametrize(
    "keys",
    [
        half(2, 2, 5, 8).transpose(1, 2),
        half(2, 9, 2, 8)[:, 3:8],
        half(1, 5, 2, 8).expand(2, -1, -1, -1),
        half(2, 5, 2, 16)[..., 8:],
    ],
)
def test_a_readable_view_is_accepted_and_never_copied(keys):
    fa2.check(DENSE["q"], keys, keys)
    assert (keys.is_contiguous(), fa2.repair(keys) is keys) == (False, True)


def test_a_head_size_that_flash_attn_pads_needs_no_alignment():
    odd = shifted(2, 5, 2, 12)
    fa2.check(odd, odd, odd)
    assert fa2.repair(odd) is odd


@pytest.mark.parametrize("keys", [shifted(2, 5, 2, 8), half(2, 5, 8, 2).mT, half(2, 5, 2, 9)[..., :8]])
def test_an_unreadable_one_is_copied(keys):
    repaired = fa2.repair(keys)
    fa2.check(DENSE["q"], repaired, repaired)
    assert (repaired.data_ptr() % 16, repaired.stride(), torch.equal(repaired, keys)) == (0, (80, 16, 8, 1), True)


def assert_readable(cache, *, must_be_contiguous):
    assert len(view(cache)) == 3
    for pair in view(cache):
        keys, values = (tensor.transpose(1, 2) for tensor in pair)
        fa2.check(keys[:, -1:], keys, values)
        assert (fa2.repair(keys) is keys, fa2.repair(values) is values) == (True, True)
        assert not must_be_contiguous or all(tensor.is_contiguous() for tensor in pair)


def test_a_dynamic_cache_through_its_life(ids, device):
    model = tiny_model("mistral", device=device).half()
    # Up to 4.55 the first step stores the model's own transposed view.
    cache = forward(model, ids[:, :8], dynamic_cache())[1]
    assert_readable(cache, must_be_contiguous=False)
    forward(model, ids[:, 8:9], cache)
    assert_readable(cache, must_be_contiguous=True)
    view(cache).truncate(7)
    assert_readable(cache, must_be_contiguous=False)
    assert not view(cache)[0][0].is_contiguous(), "a truncation should copy nothing"


def half_pairs(tokens, device):
    return [(keys.half(), values.half()) for keys, values in random_pairs(tokens, device=device)]


@pytest.mark.feature("flash-quantized")
def test_dequantized_layers(llama, device):
    need_backend("hqq")
    cache = append(quantized_cache(llama.config, group_size=16, residual_length=4), half_pairs(6, device))
    assert_readable(cache, must_be_contiguous=True)
    assert_readable(append(cache, half_pairs(1, device)), must_be_contiguous=True)


@pytest.mark.feature("flash-static")
def test_the_filled_part_of_a_static_cache(llama, device):
    need_static()
    cache = append(static_cache(llama.config, batch_size=2, max_tokens=9), half_pairs(6, device))
    assert_readable(cache, must_be_contiguous=False)
