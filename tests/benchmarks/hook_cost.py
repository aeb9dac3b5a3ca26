"""What a hook that evicts nothing, legacy mode and the FlashAttention-2 check, cost. `nox -s shim-cost` runs this."""

import statistics
import time
from contextlib import contextmanager, nullcontext

import pytest
import torch
from shim_cost import CONFIG, filled
from transformers import LlamaForCausalLM
from transformers.cache_utils import DynamicCache

from kvcompat import compress, fa2, legacy
from kvcompat.testing.models import stock_forward


@contextmanager
def legacy_mode():
    legacy.enable()
    yield
    legacy.disable()


@torch.no_grad()
@pytest.mark.parametrize("mode", ["compress", "legacy"])
def test_a_decode_step(mode, capsys):
    """The two kinds of step alternate, because the machine's noise is larger than their difference."""
    model, token, steps = LlamaForCausalLM(CONFIG).eval(), torch.tensor([[1]]), []
    caches, seconds = [filled(DynamicCache()) for _ in range(2)], ([], [])
    block = legacy_mode if mode == "legacy" else lambda: compress(model, lambda step: steps.append(step.layer))
    for turn in range(160):
        is_on = (turn + turn // 2) % 2
        with block() if is_on else nullcontext():
            stock_forward(model, token, caches[is_on])  # Entering the block is not what is measured.
            for _ in range(3):
                start = time.perf_counter()
                stock_forward(model, token, caches[is_on])
                seconds[is_on].append(time.perf_counter() - start)
    ratio = statistics.median(on / off for off, on in zip(*seconds, strict=True))
    with capsys.disabled():
        print(f"\ndecode step: {statistics.median(seconds[0]) * 1e3:.1f} ms; with {mode} {ratio - 1:+.1%}")
    assert [cache.get_seq_length() for cache in caches] == [384, 384]
    assert steps == list(range(30)) * 320 * (mode == "compress")


@torch.no_grad()
def test_a_whole_generate(capsys):
    """Entering and leaving the block count too."""
    model, ids, seconds, outputs = LlamaForCausalLM(CONFIG).eval(), torch.arange(3, 131)[None], ([], []), []
    for turn in range(60):
        is_on, start = (turn + turn // 2) % 2, time.perf_counter()
        with compress(model, lambda step: None) if is_on else nullcontext():
            outputs.append(model.generate(ids, max_new_tokens=16, min_new_tokens=16, do_sample=False).tolist())
        seconds[is_on].append(time.perf_counter() - start)
    ratio = statistics.median(on / off for off, on in zip(*seconds, strict=True))
    with capsys.disabled():
        print(f"\ngenerate: {statistics.median(seconds[0]):.2f} s; with compress {ratio - 1:+.1%}")
    assert outputs == outputs[:1] * 60


@pytest.mark.parametrize("entry_point", ["dense", "varlen"])
def test_flash_check(benchmark, entry_point):
    q, k, offsets = torch.zeros(8, 1, 9, 64).half(), torch.zeros(8, 64, 3, 64).half(), torch.arange(9).int()
    lengths = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets * 64} if entry_point == "varlen" else {}
    q, k = (tensor.flatten(0, 1) if lengths else tensor for tensor in (q, k))
    benchmark(fa2.check, q, k, k, **lengths)
    with pytest.raises(fa2.ContractError):
        fa2.check(q, k, k.float(), **lengths)
