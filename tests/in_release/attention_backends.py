"""FlashAttention 3 and 4, Hub kernels and continuous batching. test_attention_backends.py runs this in a release."""

import sys
import warnings
from types import ModuleType, SimpleNamespace

import pytest
import torch
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    ContinuousBatchingConfig,
    GenerationConfig,
    modeling_flash_attention_utils,
)
from transformers.generation.continuous_batching.model_runner import ModelRunner
from transformers.integrations import hub_kernels
from transformers.masking_utils import eager_mask, sdpa_mask

from kvcompat import UnsupportedCacheError, compress, dynamic_cache, fa2
from kvcompat.shims.fa2.calls import intercepted
from kvcompat.suite.policies import by_content, shared
from kvcompat.suite.test_flash_contract import VARLEN, half, ints, shifted
from kvcompat.testing import evicted_logits, kernel, reference_kernel, tiny_model, token_ids
from kvcompat.testing.models import decode, generate_real_tokens
from kvcompat.testing.oracle import HALF_TOLERANCE, assert_close, beam_options

HUB = "kernels-community/flash-attn2"
PADDED = token_ids(2, 12).masked_fill(torch.tensor([[False] * 12, [True] * 4 + [False] * 8]), 0)


def dense(q, k, v, qv=None, softmax_scale=None, causal=False):
    return kernel.exact_attention(q, k, v, softmax_scale, causal, (-1, -1), 0)


def varlen(
    q, k, v, qv=None, cu_seqlens_q=None, cu_seqlens_k=None, max_seqlen_q=None, max_seqlen_k=None, seqused_k=None,
    page_table=None, softmax_scale=None, causal=False, seqused_q=None,
):  # fmt: skip
    """As in version 4, the lengths are not where version 2 has them."""
    if seqused_k is not None:
        return "launched"
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    rows = zip(q[: sum(queries)].split(queries), *(part[: sum(keys)].split(keys) for part in (k, v)), strict=True)
    outputs = [dense(*row, None, softmax_scale, causal) for row in rows if len(row[0])]
    return torch.cat([*outputs, torch.zeros_like(q[sum(queries) :])])


def cached(
    q,
    k_cache,
    v_cache,
    k=None,
    v=None,
    qv=None,
    cache_seqlens=None,
    page_table=None,
    cache_batch_idx=None,
    cache_leftpad=None,
):
    return "launched"


@pytest.fixture(params=["flash_attention_3", "flash_attention_4", HUB])
def backend(request, monkeypatch):
    """Install a kernel that checks nothing, where transformers looks for it."""
    name = {"flash_attention_3": "flash_attn_interface", "flash_attention_4": "flash_attn.cute", HUB: "fa_0123"}
    module = ModuleType(name[request.param])
    vars(module).update(flash_attn_func=dense, flash_attn_varlen_func=varlen, flash_attn_with_kvcache=cached)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    if request.param == "flash_attention_4":
        monkeypatch.setitem(sys.modules, "flash_attn", ModuleType("flash_attn"))
    monkeypatch.setattr(hub_kernels, "get_kernel", lambda *args, **kwargs: module)
    for variable in ("_loaded_implementation", "_flash_fn", "_flash_varlen_fn", "_flash_with_kvcache_fn"):
        monkeypatch.setattr(modeling_flash_attention_utils, variable, None)

    def load():
        modeling_flash_attention_utils.lazy_import_flash_attention(request.param)
        model = tiny_model("llama").half()
        model.config._attn_implementation = request.param
        return model

    return SimpleNamespace(module=module, load=load, name=request.param)


def assert_evicts_rightly(model):
    with compress(model, shared):
        logits = decode(model, PADDED, dynamic_cache(), [9, 11, 12])
    right = evicted_logits("llama", PADDED, [9, 11, 12], shared)
    assert_close(logits.float()[PADDED != 0], right[PADDED != 0], tolerance=HALF_TOLERANCE)


def test_compress_is_right_on_every_flash_back_end(backend):
    model = backend.load()
    with fa2.guard():
        assert_evicts_rightly(model)


@pytest.mark.parametrize("backend", [HUB], indirect=True)
def test_compress_follows_the_fallback_to_a_hub_kernel(backend):
    model = tiny_model("llama").half()
    model.set_attn_implementation("flash_attention_2")
    assert model.config._attn_implementation == HUB
    assert_evicts_rightly(model)


@pytest.mark.parametrize(("mask", "allowed"), [(sdpa_mask, torch.Tensor.bool), (eager_mask, lambda bias: bias == 0)])
def test_another_back_end_counts_by_its_mask(mask, allowed):
    def own(module, q, k, v, given, scaling=None, **kwargs):
        given = None if given is None and mask is sdpa_mask else allowed(given).bool()
        options = {"is_causal": given is None and q.shape[2] > 1, "scale": scaling, "enable_gqa": True}
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, given, **options).transpose(1, 2), None

    model, name = tiny_model("llama"), mask.__name__
    AttentionInterface.register(name, own)
    model.config._attn_implementation = name
    if mask is sdpa_mask:
        with pytest.raises(
            UnsupportedCacheError, match="takes the mask of eager, sdpa or FlashAttention, not sdpa_mask"
        ):
            assert_evicts_rightly(model)
    AttentionMaskInterface.register(name, mask)
    assert_evicts_rightly(model)
    with compress(model, shared):
        unpadded = decode(model, PADDED[:1], dynamic_cache(), [9, 11, 12])
    assert_close(unpadded, evicted_logits("llama", PADDED[:1], [9, 11, 12], shared))
    with pytest.raises(UnsupportedCacheError, match="different padding"), compress(model, by_content):
        generate_real_tokens(model, PADDED, 4, **beam_options(3))


def test_the_guard_stops_transformers_own_overrun(backend):
    backend.load()
    lengths = {"cu_seq_lens_q": ints(0, 1), "cu_seq_lens_k": ints(0, 13), "max_length_q": 1, "max_length_k": 13}
    inputs = half(1, 1, 4, 8), half(1, 6, 2, 8), half(1, 6, 2, 8), None, 1, True
    with fa2.guard(), pytest.raises(fa2.ContractError, match="cu_seqlens_k ends at 13, but k has 6 rows"):
        modeling_flash_attention_utils._flash_attention_forward(*inputs, attn_implementation=backend.name, **lengths)


def test_newer_kernels_may_take_what_version_2_does_not(backend):
    backend.load()
    eight_bits, pages = half(2, 1, 4, 16).to(torch.float8_e4m3fn), half(3, 16, 2, 16).to(torch.float8_e4m3fn)
    table, new = ints([0, 2], [1, -1]), pages[:2, :1]
    with fa2.guard():
        call = backend.module.flash_attn_with_kvcache
        assert call(eight_bits, pages, pages, new, new, None, ints(31, 15), table) == "launched"
        with pytest.raises(fa2.ContractError, match="block_table holds -1 in row 1"):
            call(eight_bits, pages, pages, new, new, None, ints(31, 16), table)
        with pytest.raises(fa2.ContractError, match="17 tokens in row 0, which has a capacity of 16"):
            call(eight_bits, pages, pages, new, new, cache_seqlens=16)
        with pytest.raises(fa2.ContractError, match="5 tokens in row 0, which has a capacity of 4"):
            backend.module.flash_attn_varlen_func(**VARLEN, seqused_k=ints(5, 5))
        with pytest.raises(fa2.ContractError, match="16-byte boundary"):
            backend.module.flash_attn_varlen_func(**{**VARLEN, "k": shifted(9, 2, 8)})


@pytest.mark.parametrize("backend", ["flash_attention_3"], indirect=True)
def test_the_lengths_and_indices_of_newer_kernels(backend):
    backend.load()
    q, pages, three = half(1, 1, 4, 8), half(4, 16, 2, 8), half(1, 3, 2, 8)
    breaches = {
        "cache_seqlens holds -3": {"k": three, "v": three, "cache_seqlens": ints(-3)},
        "cache_leftpad must lie": {"cache_seqlens": ints(4), "cache_leftpad": ints(-100)},
        "holds 1, but page_table has 1 rows": {"cache_batch_idx": ints(1), "page_table": ints([0, 1])},
        "block_table holds 99": {"page_table": ints([0, 99])},
        "block_table holds 4": {"cache_batch_idx": ints(1), "page_table": ints([0, 1], [2, 4])},
    }
    with fa2.guard():
        with_cache, joined = backend.module.flash_attn_with_kvcache, backend.module.flash_attn_varlen_func
        for message, arguments in breaches.items():
            with pytest.raises(fa2.ContractError, match=message):
                with_cache(q, pages, pages, **arguments)
        assert with_cache(q, pages, pages, cache_batch_idx=ints(1), page_table=ints([9, 9], [2, 3])) == "launched"
        assert joined(**{**VARLEN, "max_seqlen_k": 3}, seqused_k=ints(3, 2)) == "launched"
        with pytest.raises(fa2.ContractError, match="max_seqlen_k is 2"):
            joined(**{**VARLEN, "max_seqlen_k": 2}, seqused_k=ints(3, 2))
        with pytest.raises(fa2.ContractError, match="seqused_q asks for 2 tokens in row 0"):
            joined(**VARLEN, seqused_q=ints(2, 2))


@pytest.mark.parametrize("backend", [HUB], indirect=True)
@pytest.mark.parametrize("room", [3, 8], ids=["full", "with-empty-sequences"])
def test_the_guard_accepts_continuous_batching_with_padding(backend, monkeypatch, room):
    # Otherwise it pads only on a GPU, or when it compiles.
    monkeypatch.setattr(ModelRunner, "pad_inputs", property(lambda _: True, lambda *_: None), raising=False)
    model, prompts, spare_rows = backend.load(), [token_ids(1, n)[0].tolist() for n in (5, 9, 3)], []
    right = [model.generate(torch.tensor([row]), max_new_tokens=3)[0, len(row) :].tolist() for row in prompts]
    options = ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=64, max_requests_per_batch=room)

    def note(name, args, given):
        if name == "flash_attn_varlen_func":
            spare_rows.append(len(given["q"]) - int(given["cu_seqlens_q"][-1]))

    with warnings.catch_warnings(), fa2.guard(), intercepted(note):
        warnings.simplefilter("error", fa2.ContractWarning)
        found = model.generate_batch(prompts, GenerationConfig(max_new_tokens=3, eos_token_id=-1), options)
    assert [output.generated_tokens for output in found.values()] == right
    assert max(spare_rows) > 0


@pytest.mark.parametrize("backend", [HUB], indirect=True)
def test_the_guard_says_when_it_sees_no_call(backend):
    with pytest.warns(fa2.ContractWarning, match="checks nothing"), fa2.guard():
        pass
    with reference_kernel(), pytest.warns(fa2.ContractWarning, match="saw none of its calls"), fa2.guard():
        backend.load()


def test_three_dimensional_positions_are_not_blamed_on_the_cache():
    with reference_kernel(), fa2.guard(), pytest.raises(fa2.ContractError, match=r"3 times.*three-dimensional"):
        modeling_flash_attention_utils._flash_attention_forward(
            *(half(1, 8, 2, 8) for _ in "qkv"),
            *(None, 8, True),
            position_ids=torch.arange(8).expand(3, 1, 8),
            attn_implementation="flash_attention_2",
        )
