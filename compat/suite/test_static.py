import pytest
import torch

from .. import UnsupportedCacheError, dynamic_cache, static_cache, view
from ..testing.caches import append, random_pairs, select
from ..testing.models import decode, generate, stock_forward, tiny_model
from ..testing.oracle import assert_beams, assert_close, assert_generated, assert_layers, beam_options, uncached_logits
from ..testing.reference import reference_forward
from ..testing.stock import stock_static
from .needs import absent_unless, both_ways, need_class, need_static, takes_static_cache

pytestmark = pytest.mark.feature("static")


@pytest.fixture
def new_cache():
    need_static()
    return lambda model, batch=2, **options: static_cache(model.config, batch_size=batch, max_tokens=20, **options)


@pytest.fixture(params=["made", "native"])
def empty(request, new_cache, llama, device):
    return new_cache(llama) if request.param == "made" else stock_static(llama.config, 2, 20, device)


@pytest.fixture
def filled(empty, llama, ids):
    stock_forward(llama, ids[:, :8], empty)
    return empty


@pytest.fixture
def prefix(ids):
    return reference_forward("llama", ids[:, :8]).layers


def check_model(model, cache, ids, padded):
    assert_close(decode(model, ids, cache, [7, 8, 11, 12]), uncached_logits(model, ids))
    assert_layers(view(cache), reference_forward(model.config.model_type, ids).layers)
    cache.reset()
    assert_generated(model, padded, generate(model, padded, 5, cache)[0])
    assert view(cache).seen_tokens == 16


def test_a_loop_and_then_a_padded_generate(new_cache, llama, eager_llama, ids, padded):
    for model in (llama, eager_llama):
        check_model(model, new_cache(model), ids, padded)


@pytest.mark.feature("static-all-models")
def test_the_same_on_each_model(new_cache, model, ids, padded):
    if not takes_static_cache(model.model):
        with pytest.raises(UnsupportedCacheError, match="cannot use one yet"):
            new_cache(model)
    absent_unless(takes_static_cache(model.model), "static cache for models other than Llama")
    check_model(model, new_cache(model), ids, padded)


def test_an_update_compiles_to_one_graph(new_cache, llama, pairs, device):
    cache = append(new_cache(llama, dtype=torch.float32, device=device), pairs)
    step = torch.compile(lambda keys, values: cache.update(keys, values, 0), fullgraph=True, backend="eager")
    with torch.compiler.set_stance("default"):
        step(*pairs[1])
    assert_close(view(cache)[0][1], torch.cat([pairs[0][1], pairs[1][1]], 2), "values")


def test_beam_search(new_cache, llama, ids):
    assert_beams(llama, ids, generate(llama, ids, 5, new_cache(llama, 6), **beam_options(3))[0], 3)


@both_ways
def test_generate_on_a_static_cache(way, llama, ids, request):
    need_class("StaticCache")
    absent_unless(hasattr(llama.generation_config, "cache_implementation"), "cache_implementation")
    if way == "stock":
        own = tiny_model("llama", "sdpa", device=ids.device)  # generate keeps the cache on the model.
        assert_generated(llama, ids, generate(own, ids, 5, cache_implementation="static")[0])
    else:
        assert_generated(llama, ids, generate(llama, ids, 5, request.getfixturevalue("new_cache")(llama))[0])


def test_a_view_shows_the_filled_part(empty, llama, ids, prefix):
    kv = view(empty)
    assert (len(kv), kv.seen_tokens, kv.stored_tokens(0), kv.max_tokens) == (0, 0, 0, 20)
    stock_forward(llama, ids[:, :8], empty)
    assert_layers(kv, prefix)
    assert [(type(count), count) for count in (kv.seen_tokens, kv.stored_tokens(2), kv.max_tokens)] == [
        (int, 8),
        (int, 8),
        (int, 20),
    ]
    assert_layers(view(dynamic_cache(empty)), prefix)


def test_padding_with_zero_keys_is_counted(empty, pairs):
    for layer, (keys, values) in enumerate(pairs):
        keys[:, :, :2] = 0
        view(empty)[layer] = keys, values
    assert_layers(view(empty), pairs)


def test_one_row_that_ends_in_zero_keys_does_not_shorten_the_others(empty, pairs):
    for layer, (keys, values) in enumerate(pairs):
        keys[0, :, 4:] = 0
        view(empty)[layer] = keys, values
    assert view(empty).seen_tokens == 6
    assert_layers(view(empty), pairs)


def test_a_made_cache_appends_and_counts_even_zeros(new_cache, llama, pairs):
    cache, zeros = new_cache(llama), [(0 * keys, 0 * values) for keys, values in pairs]
    saved = append(cache, pairs).get_seq_length()
    append(cache, zeros)
    assert (int(saved), int(cache.get_seq_length()), view(cache).seen_tokens) == (6, 12, 12)
    cache.crop(5)
    cache.crop(0)
    append(cache, select(pairs, tokens=[5]))
    assert_layers(view(cache), pairs)
    cache.crop(-8)
    assert len(view(cache)) == 0


def test_zero_keys_are_counted_or_refused(filled, prefix):
    kv, zeros = view(filled), (0 * prefix[0][0], prefix[0][1])
    try:
        kv[0] = prefix[0] = zeros
    except UnsupportedCacheError:
        assert not hasattr(filled, "_kvcompat_wanted")
    assert int(filled.get_seq_length()) == 8
    assert_layers(kv, prefix)


def test_writes_reach_the_model_and_keep_the_buffer(filled, llama, ids, device):
    kv, new = view(filled), random_pairs(8, name="new", device=device)
    address = kv[0][0].data_ptr()
    for layer, pair in enumerate(new):
        kv[layer] = pair
    assert kv[0][0].data_ptr() == address
    assert_close(
        stock_forward(llama, ids[:, 8:], filled)[0], reference_forward("llama", ids[:, 8:], past=new, start=8).logits
    )


def test_an_eviction_one_side_at_a_time(filled, llama, ids, prefix):
    kv = view(filled)
    for layer in range(3):
        kv.key_cache[layer] = kv.key_cache[layer][:, :, 3:]
        kv.value_cache[layer] = kv.value_cache[layer][:, :, 3:]
    assert (kv.seen_tokens, kv.stored_tokens(1)) == (8, 5)
    logits = stock_forward(llama, ids[:, 8:], filled, position_ids=torch.arange(8, 12, device=ids.device)[None])[0]
    assert_close(
        logits, reference_forward("llama", ids[:, 8:], past=select(prefix, tokens=slice(3, 8)), start=8).logits
    )
    assert (kv.seen_tokens, kv.stored_tokens(1)) == (12, 9)


def test_layers_and_sides_can_be_swapped(filled, prefix):
    kv = view(filled)
    kv.key_cache, kv.value_cache = kv.key_cache[::-1], kv.value_cache[::-1]
    kv[1] = kv[1][::-1]
    assert_layers(kv, [prefix[2], prefix[1][::-1], prefix[0]])


def test_a_step_that_does_not_fit_changes_nothing(new_cache, llama, ids):
    cache = new_cache(llama)
    stock_forward(llama, ids[:, :9], cache)
    for step, message in [(ids, "max_tokens=20, and this step needs 21"), (ids[:1, :1], "a batch of 2")]:
        with pytest.raises(ValueError, match=message):
            stock_forward(llama, step, cache)
    assert_close(stock_forward(llama, ids[:, 9:], cache)[0], uncached_logits(llama, ids)[:, 9:])


def test_truncate(filled, llama, ids):
    stock_forward(llama, ids.flip(1)[:, :6], filled)
    view(filled).truncate(7)
    assert_close(stock_forward(llama, ids[:, 7:], filled)[0], uncached_logits(llama, ids)[:, 7:])
    assert view(filled).seen_tokens == 12


@pytest.mark.parametrize("rows", [[1, 0], [1, 1, 0]], ids=str)
def test_reorder(filled, llama, ids, rows):
    view(filled).reorder(rows)
    assert_close(stock_forward(llama, ids[rows, 8:], filled)[0], uncached_logits(llama, ids[rows])[:, 8:])


def test_a_reorder_keeps_the_buffers(filled, prefix):
    # A compiled model goes on reading the tensors that it was given.
    held = list(view(filled))
    view(filled).reorder([1, 0])
    assert_layers(held, select(prefix, rows=[1, 0]))


def test_reset(filled, llama, ids):
    view(filled).reset()
    assert (len(view(filled)), view(filled).max_tokens) == (0, 20)
    assert_close(decode(llama, ids.flip(1), filled, [3, 4]), uncached_logits(llama, ids.flip(1)[:, :4]))
    assert view(filled).seen_tokens == 4


def test_bad_input_changes_nothing(filled, prefix, device):
    kv, (keys, values) = view(filled), prefix[0]
    for error, layer, pair in [
        (ValueError, 0, random_pairs(21, device=device)[0]),
        (ValueError, 0, (keys[:1], values[:1])),
        (ValueError, 0, (keys.double(), values.double())),
        (ValueError, 0, (keys + 1, values[:, :, :3])),
        (IndexError, 3, (keys, values)),
    ]:
        with pytest.raises(error, match="layer"):
            kv[layer] = pair
    assert_layers(kv, prefix)


def test_the_constructor_means_what_it_says(new_cache, llama, pairs, ids, device):
    with pytest.raises(ValueError, match="built for batch_size=3"):
        stock_forward(llama, ids, new_cache(llama, 3))
    with pytest.raises(ValueError, match=r"built for dtype=torch\.float16"):
        view(new_cache(llama, dtype=torch.float16, device=device))[0] = pairs[0]
    with pytest.raises(ValueError, match="batch_size must be 1 or more"):
        new_cache(llama, 0)
    with pytest.raises(TypeError, match="config must be"):
        static_cache(llama, batch_size=1, max_tokens=4)
    precise = tiny_model("llama", device=device).double()
    assert_close(decode(precise, ids, new_cache(precise), [9, 12]), uncached_logits(precise, ids))
