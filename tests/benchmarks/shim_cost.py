"""Each shim beside the native call. `nox -s shim-cost` runs this inside one release of each layout."""

import itertools
import statistics
import subprocess
import sys
import time

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.cache_utils import DynamicCache

from kvcompat import (
    CacheView,
    ListCache,
    cache_keyword,
    dynamic_cache,
    find_cache,
    forward,
    quantized_cache,
    static_cache,
    view,
)
from kvcompat.testing.models import stock_forward
from kvcompat.testing.stock import stock_quantized, stock_static

# The sizes of SmolLM2-135M.
CONFIG = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
)
LAYER = 15

ways = pytest.mark.parametrize("way", ["native", "shimmed"])
lengths = pytest.mark.parametrize("tokens", [16, 32768])


def pair(tokens):
    return torch.randn(1, 3, tokens, 64), torch.randn(1, 3, tokens, 64)


def filled(cache, tokens=64):
    """Only LAYER is long, to spare memory."""
    for layer in range(CONFIG.num_hidden_layers):
        count = tokens if layer == LAYER else min(tokens, 64)
        cache.update(*pair(count), layer, {"cache_position": torch.arange(count)})
    return cache


def native_read(cache):
    if "layers" in vars(cache):
        return lambda: (cache.layers[LAYER].keys, cache.layers[LAYER].values)
    return lambda: (cache.key_cache[LAYER], cache.value_cache[LAYER])


def writer(cache, way):
    def to_layers(new):
        cache.layers[LAYER].keys, cache.layers[LAYER].values = new

    def to_lists(new):
        cache.key_cache[LAYER], cache.value_cache[LAYER] = new

    def to_view(new, kv=view(cache)):  # noqa: B008
        kv[LAYER] = new

    return to_view if way == "shimmed" else to_layers if "layers" in vars(cache) else to_lists


@ways
@lengths
def test_read(benchmark, way, tokens):
    cache = filled(DynamicCache(), tokens)
    kv = view(cache)
    keys, _ = benchmark(native_read(cache) if way == "native" else lambda: kv[LAYER])
    assert keys is native_read(cache)()[0]


@ways
@lengths
def test_write(benchmark, way, tokens):
    cache, new = filled(DynamicCache(), tokens), pair(tokens)
    benchmark(writer(cache, way), new)
    assert native_read(cache)()[0] is new[0]


@ways
def test_evict(benchmark, way):
    cache = filled(DynamicCache(), 4096)
    keys, values = native_read(cache)()
    shorter = iter([(keys[:, :, count:], values[:, :, count:]) for count in range(1, 4001)])
    write = writer(cache, way)
    benchmark.pedantic(lambda: write(next(shorter)), rounds=100, iterations=20)
    assert view(cache).stored_tokens(LAYER) < 4096


def test_key_cache_item(benchmark):
    kv = view(filled(DynamicCache()))

    def read_and_write():
        kv.key_cache[LAYER] = kv.key_cache[LAYER]

    benchmark(read_and_write)
    assert kv.stored_tokens(LAYER) == 64


def test_view(benchmark):
    assert len(benchmark(view, filled(DynamicCache()))) == 30


def test_find_cache(benchmark):
    cache = DynamicCache()
    assert benchmark(find_cache, (), {"past_key_value": cache}) is cache


@ways
def test_seen_tokens(benchmark, way):
    cache = filled(DynamicCache())
    kv = view(cache)
    assert benchmark(cache.get_seq_length if way == "native" else lambda: kv.seen_tokens) == 64


@ways
def test_truncate(benchmark, way):
    def truncate(cache):
        cache.crop(-2) if way == "native" else view(cache).truncate(62)
        return cache.get_seq_length()

    assert benchmark.pedantic(truncate, setup=lambda: ((filled(DynamicCache()),), {}), rounds=50) == 62


@ways
def test_reorder(benchmark, way):
    cache = filled(DynamicCache())
    benchmark(cache.reorder_cache if way == "native" else view(cache).reorder, torch.tensor([0]))
    assert cache.get_seq_length() == 64


def test_reset(benchmark):
    cache = DynamicCache()
    benchmark.pedantic(CacheView.reset, setup=lambda: ((view(filled(cache)),), {}), rounds=50)
    assert cache.get_seq_length() == 0


@ways
def test_from_pairs(benchmark, way):
    pairs = [pair(64)] * 30

    def by_update(pairs):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(pairs):
            cache.update(keys, values, layer)
        return cache

    assert benchmark(by_update if way == "native" else dynamic_cache, pairs).get_seq_length() == 64


@pytest.mark.parametrize("origin", ["stock", "made"])
@pytest.mark.parametrize("tokens", [16, 1024])
def test_static_read(benchmark, origin, tokens):
    made = origin == "made"
    kv = view(
        filled(
            static_cache(CONFIG, batch_size=1, max_tokens=tokens + 1)
            if made
            else stock_static(CONFIG, 1, tokens + 1, "cpu"),
            tokens,
        )
    )
    assert benchmark(lambda: kv[LAYER])[0].shape[2] == tokens


def test_static_write(benchmark):
    kv, new = view(filled(static_cache(CONFIG, batch_size=1, max_tokens=128))), pair(64)
    benchmark(kv.__setitem__, LAYER, new)
    assert torch.equal(kv[LAYER][0], new[0])


NEW_CACHES = {
    "static-native": lambda: stock_static(CONFIG, 1, 256, "cpu"),
    "static-shimmed": lambda: static_cache(CONFIG, batch_size=1, max_tokens=256),
    "quantized-native": lambda: stock_quantized(CONFIG, "hqq", 4, "cpu"),
    "quantized-shimmed": lambda: quantized_cache(CONFIG, group_size=16, residual_length=4),
    "lists-native": DynamicCache,
    "lists-shimmed": ListCache,
}


@pytest.mark.parametrize("kind", NEW_CACHES)
def test_update(benchmark, kind):
    cache, new, positions = filled(NEW_CACHES[kind]()), pair(1), map(torch.tensor, ([n] for n in itertools.count(64)))
    benchmark.pedantic(lambda: cache.update(*new, LAYER, {"cache_position": next(positions)}), rounds=20, iterations=4)
    assert view(cache).stored_tokens(LAYER) > 64


@torch.no_grad()
def test_a_decode_step(capsys):
    """The two kinds of step alternate, because the machine's noise is larger than their difference."""
    model, token = LlamaForCausalLM(CONFIG).eval(), torch.tensor([[1]])
    caches, seconds, in_view = [filled(DynamicCache()) for _ in range(2)], ([], []), []
    for turn in range(400):
        shimmed = (turn + turn // 2) % 2
        start = time.perf_counter()
        stock_forward(model, token, caches[shimmed])
        middle = time.perf_counter()
        if shimmed:
            kv = view(caches[shimmed])
            for layer in range(len(kv)):
                kv[layer] = kv[layer]
            in_view.append(time.perf_counter() - middle)
        seconds[shimmed].append(time.perf_counter() - start)
    native = statistics.median(seconds[0])
    ratio = statistics.median(with_view / without for without, with_view in zip(*seconds, strict=True))
    with capsys.disabled():
        print(f"\ndecode step: {native * 1e3:.1f} ms; with the view {ratio - 1:+.1%}", end="; ")
        print(f"the view's own part {statistics.median(in_view) / native:.2%}")
    assert [cache.get_seq_length() for cache in caches] == [264, 264]


@torch.no_grad()
def test_forward(capsys):
    """What `forward` adds is timed apart from the model's own pass, whose noise would hide it."""
    model, token = LlamaForCausalLM(CONFIG).eval(), torch.tensor([[1]])
    caches, stamps, native, added = [filled(DynamicCache()) for _ in range(2)], [], [], []
    keyword = cache_keyword(model)
    for register in (model.register_forward_pre_hook, model.register_forward_hook):
        register(lambda *_: stamps.append(time.perf_counter()))
    for _ in range(200):
        model(token, **{keyword: caches[0]}, use_cache=True)
        native.append(stamps[-1] - stamps[-2])
        start = time.perf_counter()
        forward(model, caches[1], token)
        added.append(time.perf_counter() - start - (stamps[-1] - stamps[-2]))
    step, own = statistics.median(native), statistics.median(added)
    with capsys.disabled():
        print(f"\ndecode step: {step * 1e3:.1f} ms; forward adds {own * 1e6:.0f} µs, or {own / step:.2%}")
    assert [cache.get_seq_length() for cache in caches] == [264, 264]


def test_import(capsys):
    program = "import time; start = time.perf_counter(); import kvcompat; print(time.perf_counter() - start)"
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, kvcompat; print(*sys.modules)"], text=True)
    assert "torch" not in loaded.split()
    seconds = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(9)]
    with capsys.disabled():
        print(f"\nimport kvcompat: {statistics.median(seconds) * 1e3:.2f} ms")
