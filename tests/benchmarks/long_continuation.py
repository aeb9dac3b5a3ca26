"""The time and memory of 15,000 more tokens on a cache that has had an eviction. `nox -s hook-cost` runs this."""

import json
import resource
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from kvcompat import compress, dynamic_cache, view
from kvcompat.examples.snapkv import snapkv

FIRST, MORE, BUDGET, NEW, ROUNDS = 1024, 15_360, 512, 16, 3


@torch.no_grad()
def measure(mode):
    """The model is tiny, so that masks are as large a part of the cost as they can be."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 40_000}
    config = LlamaConfig(vocab_size=100, num_attention_heads=4, num_key_value_heads=2, eos_token_id=None, **sizes)
    model, cache = LlamaForCausalLM._from_config(config, attn_implementation="sdpa").eval(), dynamic_cache()
    ids = torch.randint(3, 100, (1, FIRST + MORE))
    with compress(model, snapkv(BUDGET)) if mode == "compress" else nullcontext():
        model(ids[:, :FIRST], past_key_values=cache)
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), past_key_values=cache, max_new_tokens=NEW)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, (peak - before) / 1024, view(cache).stored_tokens(0)


def test_a_long_continuation(capsys):
    """Each run has a process of its own, for its own peak."""
    runs = {"stock": [], "compress": []}
    for mode in [*runs] * ROUNDS:
        runs[mode].append(json.loads(subprocess.check_output([sys.executable, __file__, mode])))
    stock, ours = ([statistics.median(figures) for figures in zip(*found, strict=True)] for found in runs.values())
    with capsys.disabled():
        print(f"\nstock: {stock[0]:.1f} s, {stock[1]:.0f} MB")
        print(f"compress: {ours[0] / stock[0]:.2f} times the time, {ours[1] / stock[1]:.2f} times the memory")
    assert (stock[2], ours[2]) == (FIRST + MORE + NEW - 1, BUDGET + MORE + NEW - 1)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
