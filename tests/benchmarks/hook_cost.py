"""What a hook that evicts nothing, and the FlashAttention-2 check, cost. `nox -s shim-cost` runs this."""

import statistics
import time

import pytest
import torch
from shim_cost import CONFIG, filled
from transformers import LlamaForCausalLM
from transformers.cache_utils import DynamicCache

from kvcompat import compress, fa2
from kvcompat.testing.models import stock_forward


@torch.no_grad()
def test_a_hooked_decode_step(capsys):
    """The two kinds of step alternate, because the machine's noise is larger than their difference."""
    model, token, steps = LlamaForCausalLM(CONFIG).eval(), torch.tensor([[1]]), []
    caches, seconds = [filled(DynamicCache()) for _ in range(2)], ([], [])

    def timed(hooked):
        stock_forward(model, token, caches[hooked])  # Entering and leaving the block is not what is measured.
        for _ in range(3):
            start = time.perf_counter()
            stock_forward(model, token, caches[hooked])
            seconds[hooked].append(time.perf_counter() - start)

    for turn in range(200):
        if (turn + turn // 2) % 2:
            with compress(model, lambda step: steps.append(step.layer)):
                timed(1)
        else:
            timed(0)
    ratio = statistics.median(hooked / plain for plain, hooked in zip(*seconds, strict=True))
    with capsys.disabled():
        print(f"\ndecode step: {statistics.median(seconds[0]) * 1e3:.1f} ms; under compress {ratio - 1:+.1%}")
    assert steps == list(range(30)) * 400


@pytest.mark.parametrize("entry_point", ["dense", "varlen"])
def test_flash_check(benchmark, entry_point):
    q, k, offsets = torch.zeros(8, 1, 9, 64).half(), torch.zeros(8, 64, 3, 64).half(), torch.arange(9).int()
    lengths = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets * 64} if entry_point == "varlen" else {}
    q, k = (tensor.flatten(0, 1) if lengths else tensor for tensor in (q, k))
    benchmark(fa2.check, q, k, k, **lengths)
    with pytest.raises(fa2.ContractError):
        fa2.check(q, k, k.float(), **lengths)
