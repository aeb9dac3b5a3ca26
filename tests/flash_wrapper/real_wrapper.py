"""flash-attn's real Python wrapper, from PyPI, over the reference kernel. `nox -s flash-wrapper` runs this."""

import importlib
import inspect
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from kvcompat import fa2
from kvcompat.suite.test_flash_contract import DENSE, VARLEN, half, ints, shifted
from kvcompat.testing import kernel, stand_in

REQUIREMENT = "flash-attn==2.8.3.post2"  # The extension's positional arguments below are this release's.
LAUNCHES = []


def launched(q, k, v, **lengths):
    """Here the wrapper has done all its copying, so the contract holds with no allowance."""
    LAUNCHES.append((q, k, v))
    fa2.check(q, k, v, **lengths)
    assert q.shape[-1] % 8 == 0


def results(output):
    return output, *(torch.empty(0) for _ in range(3))


def fwd(q, k, v, out, alibi, dropout, scale, causal, left, right, softcap, *_):
    launched(q, k, v)
    return results(kernel.flash_attn_func(q, k, v, dropout, scale, causal, (left, right), softcap, alibi))


def varlen_fwd(q, k, v, out, cu_q, cu_k, used, leftpad, table, alibi, max_q, max_k, dropout, scale, zero, *rest):
    causal, left, right, softcap, *_ = rest
    launched(q, k, v, cu_seqlens_q=cu_q, cu_seqlens_k=cu_k, max_seqlen_q=max_q, max_seqlen_k=max_k)
    options = dropout, scale, causal, (left, right), softcap, alibi
    return results(kernel.flash_attn_varlen_func(q, k, v, cu_q, cu_k, max_q, max_k, *options, block_table=table))


def fwd_kvcache(q, k_cache, v_cache, k, v, lengths, cos, sin, rows, leftpad, table, alibi, out, *rest):
    scale, causal, left, right, softcap, *_ = rest
    launched(q, k_cache, v_cache, cache_seqlens=lengths, new_k=k, new_v=v)
    options = lengths, rows, leftpad, table, scale, causal, (left, right), softcap
    return kernel.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cos, sin, *options), None


@pytest.fixture(scope="session", autouse=True)
def real(tmp_path_factory):
    """Build the package without its CUDA part, and have `reference_kernel` install it in the stand-in's place."""
    folder = tmp_path_factory.mktemp("flash-attn")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    no_cuda = {"FLASH_ATTENTION_SKIP_CUDA_BUILD": "TRUE", "FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
    subprocess.run([*pip, f"--target={folder}", REQUIREMENT], env={**os.environ, **no_cuda}, check=True)
    with pytest.MonkeyPatch.context() as patch:
        extension = SimpleNamespace(fwd=fwd, varlen_fwd=varlen_fwd, fwd_kvcache=fwd_kvcache)
        patch.setitem(sys.modules, "flash_attn_2_cuda", extension)
        with pytest.MonkeyPatch.context() as briefly:
            briefly.syspath_prepend(folder)
            importlib.import_module("flash_attn.bert_padding")
        modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "flash_attn"}
        interface = modules["flash_attn.flash_attn_interface"]
        for operator in (interface._flash_attn_forward, interface._flash_attn_varlen_forward):
            operator.register_kernel("cpu", operator._init_fn)  # They are registered for CUDA only.
        # The real rotary module needs triton, so that one stays the stand-in's.
        both = {**stand_in.modules(), **modules}
        patch.setattr(stand_in, "modules", lambda: both)
        yield modules["flash_attn"]


@pytest.fixture(autouse=True)
def every_call_reaches_the_extension(request):
    LAUNCHES.clear()
    yield
    if "subject" in request.fixturenames and "flash" in request.node.name:
        assert LAUNCHES


@pytest.mark.parametrize("name", ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"])
def test_the_stand_in_has_the_real_signatures(real, name):
    own, theirs = (inspect.signature(getattr(owner, name)).parameters.values() for owner in (kernel, real))
    assert [(found.name, found.default) for found in own] == [(found.name, found.default) for found in theirs]
    assert real.__version__.startswith(stand_in.VERSION)


def test_the_stand_in_pads_and_unpads_alike(real):
    hidden, mask = half(2, 4, 2, 8), torch.tensor([[1, 1, 1, 1], [0, 1, 0, 1]])
    own, theirs = stand_in.unpad_input(hidden, mask), real.bert_padding.unpad_input(hidden, mask)
    torch.testing.assert_close(own, theirs)
    rows, indices, *_ = own
    torch.testing.assert_close(
        stand_in.pad_input(rows, indices, 2, 4), real.bert_padding.pad_input(rows, indices, 2, 4)
    )


@pytest.mark.parametrize("keys", [half(2, 5, 8, 2).mT, half(2, 2, 5, 8).transpose(1, 2), shifted(2, 5, 2, 12)])
def test_what_the_guard_lets_through_reaches_the_kernel_readable(real, keys, flash_calls):
    queries, options = half(2, 3, 4, keys.shape[-1]), {"causal": True, "window_size": (2, 2)}
    with fa2.guard():
        output = real.flash_attn_func(queries, keys, keys, **options)
    torch.testing.assert_close(output, kernel.flash_attn_func(queries, keys, keys, **options))
    assert len(LAUNCHES) == 1


def test_appending_to_a_cache_is_alike(real):
    outputs, new = [], half(2, 2, 2, 8)
    for owner in (kernel, real):
        caches = DENSE["k"].clone(), DENSE["v"].clone()
        output = owner.flash_attn_with_kvcache(DENSE["q"], *caches, new, new, cache_seqlens=ints(3, 1), causal=True)
        outputs.append((output, *caches))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("change", [{"k": shifted(9, 2, 8)}, {"cu_seqlens_k": ints(0, 5, 10)}])
def test_the_wrapper_launches_what_the_guard_stops(real, change, flash_calls):
    with fa2.guard(), pytest.raises(fa2.ContractError):
        real.flash_attn_varlen_func(**{**VARLEN, **change})
    assert len(LAUNCHES) == 0
    with pytest.raises(fa2.ContractError):
        real.flash_attn_varlen_func(**{**VARLEN, **change})
    assert len(LAUNCHES) == 1
