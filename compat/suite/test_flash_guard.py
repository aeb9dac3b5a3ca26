"""`fa2.guard`, in front of a flash-attn that checks nothing, and the reference kernel against torch's attention."""

import inspect
import itertools
import sys
from types import ModuleType

import pytest
import torch

from .. import dynamic_cache, fa2
from ..shims.fa2 import contract
from ..testing import kernel, reference_kernel
from ..testing.models import FLASH, decode, tiny_model
from ..testing.oracle import assert_close
from ..testing.weights import seeded, token_ids
from .test_flash_contract import DENSE, PAGED_VARLEN, VARLEN, half, ints, shifted

pytestmark = pytest.mark.feature("flash-contract")

Q, K, V = DENSE.values()
ENTRY_POINTS = {
    "flash_attn_func": lambda k: (Q, k, V),
    "flash_attn_kvpacked_func": lambda k: (Q, k.as_strided((2, 5, 2, 2, 8), (80, 16, 0, 8, 1))),
    "flash_attn_qkvpacked_func": lambda k: (k.as_strided((2, 5, 3, 2, 8), (80, 16, 0, 8, 1)),),
    "flash_attn_varlen_func": lambda k: (Q[0], k[0], V[0], ints(0, 3), ints(0, 5), 3, 5),
    "flash_attn_varlen_kvpacked_func": lambda k: (Q[0], k[0, :, None].expand(5, 2, 2, 8), ints(0, 3), ints(0, 5), 3, 5),
    "flash_attn_varlen_qkvpacked_func": lambda k: (k[0, :, None].expand(5, 3, 2, 8), ints(0, 5), 5),
    "flash_attn_with_kvcache": lambda k: (Q, k, V),
}


@pytest.fixture
def launches(monkeypatch):
    """Install a flash_attn that only counts, and a library that has imported its functions under other names."""
    launched, package, library = [], ModuleType("flash_attn"), ModuleType("library")
    for name in ENTRY_POINTS:
        setattr(package, name, lambda *args, name=name, **kwargs: launched.append(name))
        setattr(library, f"own_{name}", getattr(package, name))
    monkeypatch.setitem(sys.modules, "flash_attn", package)
    monkeypatch.setitem(sys.modules, "library", library)
    return launched


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_bad_call_never_launches(launches, name):
    library, bad = sys.modules["library"], ENTRY_POINTS[name](shifted(2, 5, 2, 8))
    before = dict(vars(library))
    with fa2.guard():
        with fa2.guard():
            getattr(library, f"own_{name}")(*ENTRY_POINTS[name](K))
        with pytest.raises(fa2.ContractError, match="16-byte boundary"):
            getattr(library, f"own_{name}")(*bad)
    assert (launches, vars(library)) == ([name], before)


def test_what_flash_attn_copies_is_no_alarm(launches):
    package, strided = sys.modules["flash_attn"], half(2, 5, 8, 2).mT
    with fa2.guard():
        package.flash_attn_func(Q, strided, strided)
        with pytest.raises(fa2.ContractError, match="k_cache has strides"):
            package.flash_attn_with_kvcache(Q, strided, strided)
        with pytest.raises(fa2.ContractError, match="cache_leftpad"):
            package.flash_attn_with_kvcache(Q, K, V, cache_seqlens=3, cache_leftpad=ints(0, 4))
        package.flash_attn_with_kvcache(Q, K, V, cache_seqlens=3, cache_batch_idx=ints(1, 7, 0)[::2])
        *required, table = PAGED_VARLEN.values()
        package.flash_attn_varlen_func(*required, *[None] * 8, table)
    assert launches == ["flash_attn_func", "flash_attn_with_kvcache", "flash_attn_varlen_func"]


def test_an_import_inside_the_block_is_restored_after_an_exception(launches):
    package, library = sys.modules["flash_attn"], sys.modules["library"]

    def import_and_overrun():
        library.late = package.flash_attn_varlen_func
        library.late(**{**VARLEN, "cu_seqlens_k": ints(0, 5, 10)})

    with pytest.raises(fa2.ContractError, match="cu_seqlens_k"), fa2.guard():
        import_and_overrun()
    assert (launches, library.late) == ([], library.own_flash_attn_varlen_func)


@pytest.mark.feature("flash")
def test_the_guard_stands_wherever_this_release_imported_the_functions(monkeypatch):
    ids, checked = token_ids(2, 6), []
    ids[1, :2] = 0
    monkeypatch.setattr(contract, "_check_queries", lambda q, *_: checked.append(q.ndim))
    with reference_kernel():
        model = tiny_model("mistral", FLASH)
        decode(model, ids, dynamic_cache(), [6])
        with fa2.guard():
            decode(model, ids, dynamic_cache(), [6])
            assert "window_size" in inspect.signature(sys.modules["flash_attn"].flash_attn_func).parameters
        decode(model, ids, dynamic_cache(), [6])
    # The kernel checks each of three layers in each pass, and the guard once more.
    assert checked == [3] * 12


@pytest.mark.feature("flash")
def test_the_reference_kernel_leaves_no_trace():
    before = sys.modules.get("flash_attn"), sys.modules["transformers.utils"].is_flash_attn_2_available()
    with reference_kernel() as calls:
        tiny_model("qwen2", FLASH)(token_ids(1, 4))
    assert len(calls) == 3
    assert (sys.modules.get("flash_attn"), sys.modules["transformers.utils"].is_flash_attn_2_available()) == before


def torch_attention(q, k, v, causal, window):
    """Decide for each pair of tokens in turn."""
    queries, keys = len(q), len(k)
    visible = torch.zeros(queries, keys, dtype=torch.bool)
    for query, key in itertools.product(range(queries), range(keys)):
        own = query + keys - queries
        is_too_late = key > own if causal else window[1] >= 0 and key > own + window[1]
        visible[query, key] = not is_too_late and (window[0] < 0 or key >= own - window[0])
    q, k, v = (tensor.float().transpose(0, 1) for tensor in (q, k, v))
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True).transpose(0, 1)
    return mixed.masked_fill(~visible.any(1)[:, None, None], 0)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [(-1, -1), (2, 2), (0, 1), (-1, 0)], ids=str)
def test_the_reference_kernel_is_exact(causal, window):
    sizes, options = [(1, 6), (3, 7), (5, 5), (4, 2)], {"causal": causal, "window_size": window}
    rows = [
        [seeded(f"{name}{n}", *shape, 8).half() for name, shape in {"q": (n, 4), "k": (m, 2), "v": (m, 2)}.items()]
        for n, m in sizes
    ]
    expected = [torch_attention(*row, causal, window) for row in rows]
    for (q, k, v), right in zip(rows, expected, strict=True):
        assert_close(kernel.flash_attn_func(q[None], k[None], v[None], **options)[0].float(), right, tolerance=2e-3)
        k_cache, v_cache = (torch.cat([tensor[:-1], half(3, 2, 8)]).expand(2, -1, -1, -1).clone() for tensor in (k, v))
        cached = {"cache_seqlens": ints(len(k) - 1), "cache_batch_idx": ints(1), **options}
        output = kernel.flash_attn_with_kvcache(q[None], k_cache, v_cache, k[None, -1:], v[None, -1:], **cached)
        assert_close(output[0].float(), right, tolerance=2e-3)
    joined = kernel.flash_attn_varlen_func(
        *map(torch.cat, zip(*rows, strict=True)), ints(0, 1, 4, 9, 13), ints(0, 6, 13, 18, 20), 5, 7, **options
    )
    assert_close(joined.float(), torch.cat(expected), tolerance=2e-3)


def test_the_reference_kernel_refuses_breaches_and_what_it_lacks():
    with pytest.raises(fa2.ContractError, match="cu_seqlens_k"):
        kernel.flash_attn_varlen_func(**{**VARLEN, "cu_seqlens_k": ints(0, 5, 10)})
    with pytest.raises(NotImplementedError, match="dropout_p"):
        kernel.flash_attn_func(Q, K, V, 0.1)
