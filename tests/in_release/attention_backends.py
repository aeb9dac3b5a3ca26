"""FlashAttention 3 and 4, Hub kernels and continuous batching. test_attention_backends.py runs this in a release."""

import sys
from types import ModuleType, SimpleNamespace

import pytest
import torch
from transformers import AttentionInterface, AttentionMaskInterface, modeling_flash_attention_utils
from transformers.integrations import hub_kernels
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from kvcompat import UnsupportedCacheError, compress, dynamic_cache, fa2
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
    page_table=None, softmax_scale=None, causal=False,
):  # fmt: skip
    """As in version 4, the lengths are not where version 2 has them."""
    if seqused_k is not None:
        return "launched"
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    rows = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
    return torch.cat([dense(*row, None, softmax_scale, causal) for row in rows])


def cached(q, k_cache, v_cache, k=None, v=None, qv=None, cache_seqlens=None, page_table=None):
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


def test_another_back_end_counts_by_its_mask():
    model = tiny_model("llama")
    AttentionInterface.register("own", lambda *args, **kwargs: sdpa_attention_forward(*args, **kwargs))
    model.config._attn_implementation = "own"
    with pytest.raises(UnsupportedCacheError, match="takes the mask of eager, sdpa or FlashAttention, not own"):
        assert_evicts_rightly(model)
    AttentionMaskInterface.register("own", sdpa_mask)
    assert_evicts_rightly(model)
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
