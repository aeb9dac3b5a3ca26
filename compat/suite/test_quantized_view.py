"""A view on quantized caches: those from `quantized_cache`, and stock ones."""

import copy
import pickle

import pytest
import torch

from .. import UnsupportedCacheError, dynamic_cache, quantized_cache, view
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import generate
from ..testing.oracle import assert_layers
from ..testing.reference import reference_forward
from ..testing.rounding import assert_rounded, step
from ..testing.stock import quantized_options, stock_quantized
from .needs import BACKENDS, absent_unless, need_backend, need_class

BITS = {"hqq": 4, "quanto": 4, "fp8": 8}


@pytest.fixture(params=BACKENDS)
def backend(request):
    need_backend(request.param)
    return request.param


def small_cache(config, backend, **options):
    return quantized_cache(
        config, backend=backend, **({} if backend == "fp8" else {"group_size": 16, "residual_length": 4}), **options
    )


@pytest.fixture
def tokens(device):
    drawn = random_pairs(10, device=device)
    for keys, values in drawn:
        keys[0, 0, 0, 0] = values[0, 0, 0, 0] = 4.5  # Stock fp8 takes its range from the prompt.
    return drawn


@pytest.fixture(params=["made", "native"])
def filled(request, backend, llama, tokens, device):
    """Eight tokens in the packed part, and two in the residual."""
    is_made = request.param == "made"
    cache = small_cache(llama.config, backend) if is_made else stock_quantized(llama.config, backend, 4, device)
    for part in (slice(8), slice(8, 9), slice(9, 10)):
        append(cache, select(tokens, tokens=part))
    return cache


def check(cache, backend, exact, times):
    """The view and the next update agree exactly, and both are the exact tokens but for rounding."""
    assert_rounded(view(cache), exact, backend, BITS[backend], times)
    assert_layers(seen_by_attention(cache, exact), list(view(cache)))
    assert (int(cache.get_seq_length()), view(cache).stored_tokens(0)) == (
        view(cache).seen_tokens,
        exact[0][0].shape[2],
    )


def test_a_read_joins_the_packed_part_and_the_residual(filled, backend, tokens):
    kv = view(filled)
    check(filled, backend, tokens, 1)
    assert (kv.seen_tokens, kv.max_tokens, [kv.stored_tokens(layer) for layer in range(3)]) == (10, None, [10] * 3)
    assert not torch.equal(kv[0][0], tokens[0][0]), "nothing was quantized"
    assert_layers(zip(kv.key_cache, kv.value_cache, strict=True), list(kv))
    assert_layers(view(dynamic_cache(filled)), list(kv))


def test_the_stored_form_and_the_lengths_need_no_dequantizing(filled, backend, tokens, monkeypatch):
    owner = getattr(filled, "cache_processor", None) or getattr(filled, "layers", [filled])[-1]
    form, before = view(filled).quantized(-1), view(filled)[-1][0]
    residual = [] if form.residual_keys is None else [form.residual_keys]
    assert torch.equal(torch.cat([owner._dequantize(form.keys), *residual], 2), before)
    assert all(torch.equal(found, tokens[-1][0][:, :, 8:]) for found in residual)
    assert bool(residual) == (backend != "fp8")
    monkeypatch.setattr(type(owner), "_dequantize", None)
    assert view(filled).quantized(2).values is form.values
    assert (view(filled).stored_tokens(2), view(filled).seen_tokens) == (10, 10)


def test_a_write_quantizes_again(filled, backend, device):
    kv, new = view(filled), random_pairs(10, name="new", device=device)
    kv[0] = new[0]
    for layer in (1, 2):
        kv.key_cache[layer], kv.value_cache[layer] = new[layer]
    check(filled, backend, new, 1)
    assert kv.quantized(0).residual_keys is None
    assert not torch.equal(kv[0][0], new[0][0])


def test_an_eviction_keeps_seen_tokens_across_flushes(filled, backend, tokens):
    kv, kept = view(filled), [0, 1, 7, 8, 9]
    for layer in range(3):
        kv.key_cache[layer] = kv.key_cache[layer][:, :, kept]
        kv.value_cache[layer] = kv.value_cache[layer][:, :, kept]
    check(filled, backend, select(tokens, tokens=kept), 2)
    for count in range(1, 7):
        append(filled, select(tokens, tokens=[0]))
        assert (kv.seen_tokens, [kv.stored_tokens(layer) for layer in range(3)]) == (10 + count, [5 + count] * 3)


@pytest.mark.parametrize(("left", "times"), [(9, 1), (8, 1), (5, 2)])
def test_truncate(filled, backend, tokens, left, times):
    before = select(view(filled), tokens=slice(left))
    view(filled).truncate(left)
    assert view(filled).seen_tokens == left
    check(filled, backend, select(tokens, tokens=slice(left)), times)
    if times == 1:
        assert_layers(view(filled), before)


@pytest.mark.parametrize("rows", [[1, 0], [1, 1, 0]], ids=str)
def test_reorder_and_then_write_one_side(filled, backend, tokens, rows):
    kv, expected = view(filled), select(tokens, rows=rows)
    kv.reorder(rows)
    check(filled, backend, expected, 2)
    kv.key_cache[1] = expected[1][0]
    check(filled, backend, expected, 2)


def test_reset(filled, backend, device):
    kv, new = view(filled), random_pairs(4, name="new", batch=3, device=device)
    kv.reorder([1, 0])
    kv.reset()
    assert (len(kv), kv.seen_tokens, filled.get_seq_length()) == (0, 0, 0)
    check(append(filled, new), backend, new, 1)
    kv.reset()
    for layer, pair in enumerate(new):
        kv[layer] = pair
    check(filled, backend, new, 1)


def test_a_made_cache_can_be_copied(backend, llama, tokens):
    cache = append(small_cache(llama.config, backend), tokens)
    twin = copy.deepcopy(cache)
    view(append(cache, tokens)).reorder([1, 0])
    check(twin, backend, tokens, 1)


def test_a_bad_update_changes_nothing(backend, llama, tokens):
    cache, (keys, values) = append(small_cache(llama.config, backend), tokens[:1]), tokens[0]
    for layer, pair in [(0, (keys, values[:, :, :2])), (0, (keys, values.double())), (1, (keys, values.long()))]:
        with pytest.raises(ValueError, match=f"layer {layer}"):
            cache.update(*pair, layer)
    check(cache, backend, tokens[:1], 1)


def test_bad_input_changes_nothing(filled, tokens):
    kv, (keys, values) = view(filled), tokens[0]
    before = list(kv)
    for error, layer, pair in [
        (ValueError, 0, (keys[:, :1], values[:, :1])),
        (ValueError, 0, (keys, values[:, :, :4])),
        (ValueError, 0, (keys.half(), values.half())),
        (ValueError, 0, (keys.to("meta"), values.to("meta"))),
        (IndexError, 4, (keys, values)),
    ]:
        with pytest.raises(error, match="layer"):
            kv[layer] = pair
    assert_layers(kv, before)
    assert kv.seen_tokens == 10


@pytest.mark.feature("quantized")
def test_a_stock_cache_refuses_what_its_backend_cannot_pack(llama, tokens, device):
    need_backend("hqq")
    cache = append(stock_quantized(llama.config, "hqq", 4, device), tokens)
    before = list(view(cache))
    with pytest.raises(ValueError, match="fill no quantization group"):
        view(cache)[2] = select(tokens, tokens=slice(0))[2]
    assert_layers(view(cache), before)
    with pytest.raises(UnsupportedCacheError, match="not quantized"):
        view(dynamic_cache(tokens)).quantized(0)


@pytest.mark.feature("quantized")
def test_reordering_a_made_cache_never_rounds_again(llama, tokens):
    need_backend("hqq")
    cache = append(small_cache(llama.config, "hqq"), tokens)
    before = list(view(cache))
    cache.batch_repeat_interleave(2)
    cache.reorder_cache(torch.tensor([3, 0, 1, 2]))
    cache.batch_select_indices(torch.tensor([0, 1]))
    for twin in (cache, copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))):
        assert_layers(view(twin), select(before, rows=[1, 0]))
        assert view(twin).quantized(0).rows.tolist() == [1, 0]


@pytest.mark.feature("quantized")
def test_the_caller_may_reuse_the_rows_of_a_reorder(llama, tokens, device):
    need_backend("hqq")
    kv, rows = view(append(small_cache(llama.config, "hqq"), tokens)), torch.tensor([1, 0], device=device)
    kv.reorder(rows)
    rows.zero_()
    assert_rounded(kv, select(tokens, rows=[1, 0]), "hqq", 4)


@pytest.mark.feature("quantized")
def test_repeated_rows_lie_next_to_each_other(llama, tokens):
    need_backend("hqq")
    cache = append(small_cache(llama.config, "hqq"), tokens)
    cache.batch_repeat_interleave(2)
    assert_rounded(view(cache), select(tokens, rows=[0, 0, 1, 1]), "hqq", 4)


@pytest.mark.feature("quantized")
def test_dropping_the_whole_residual_never_rounds_again(llama, tokens):
    need_backend("hqq")
    cache = append(small_cache(llama.config, "hqq"), tokens)
    before, kv = list(view(cache)), view(append(cache, select(tokens, tokens=[0])))
    kv.reorder([1])  # Packing again would now form other groups, and so give other values.
    kv.truncate(10)
    assert_layers(kv, select(before, rows=[1]))


@pytest.mark.parametrize("name", [pytest.param("hqq", marks=pytest.mark.feature("quantized-generate")), *BACKENDS[1:]])
def test_the_cache_that_generate_makes(name, llama, ids, device):
    need_backend(name)
    options = {"cache_implementation": "quantized", "cache_config": quantized_options(name, BITS[name], device)}
    output, cache = generate(llama, ids, 7, **options)
    # Only the first layer's keys are free of the rounding in earlier layers.
    exact, kv = reference_forward("llama", output.sequences[:, :-1]).layers[0], view(cache)
    assert (kv.seen_tokens, [kv.stored_tokens(layer) for layer in range(3)]) == (18, [18] * 3)
    assert_rounded([kv[0]], [exact], name, BITS[name], times=2)
    kv.reorder([1, 0])
    kv.truncate(15)
    assert_rounded([kv[0]], select([exact], rows=[1, 0], tokens=slice(15)), name, BITS[name], times=3)
    assert_layers(seen_by_attention(cache, list(kv)), list(kv))


@pytest.mark.feature("cache-processor")
@pytest.mark.parametrize("name", ["hqq", "quanto"])
@pytest.mark.parametrize("origin", ["made", "native"])
def test_cache_processor_access(origin, name, llama, tokens, device):
    absent_unless(hasattr(dynamic_cache(), "cache_processor"), "cache_processor")
    need_backend(name)
    cache = small_cache(llama.config, name) if origin == "made" else stock_quantized(llama.config, name, 4, device)
    kv, processor = view(append(cache, tokens)), cache.cache_processor
    assert kv.quantized(1).keys is processor._quantized_keys[1]
    assert torch.equal(kv[1][1], processor._dequantize(processor._quantized_values[1]))
    assert_rounded(kv, tokens, name, 4)
    kv[1] = tokens[2]
    written = processor._dequantize(processor._quantized_keys[1])
    assert 0 < (written - tokens[2][0]).abs().max() < step(tokens[2][0], 4)


@pytest.mark.feature("cache-processor")
def test_an_unknown_processor_is_refused(cache):
    absent_unless(hasattr(dynamic_cache(), "cache_processor"), "cache_processor")
    cache.cache_processor = object.__new__(need_class("CacheProcessor"))
    with pytest.raises(UnsupportedCacheError, match="keeps tokens outside the layers"):
        view(cache)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edit_in_place_reaches_the_cache(filled, backend, tokens, mode):
    kv = view(filled)
    kv.reorder([0, 1])
    with mode():
        for layer, (keys, values) in enumerate(kv):
            keys[:, :, :3].neg_()
            values[:, :, 2:] = 0
            assert type(keys + 1) is torch.Tensor
            tokens[layer][0][:, :, :3].neg_()
            tokens[layer][1][:, :, 2:] = 0
        check(filled, backend, tokens, 3)
        first, second = kv[0][0], kv[0][0]
        first.neg_()
        with pytest.raises(UnsupportedCacheError, match="read it again"):
            second.neg_()
