import copy
import io
import pickle

import pytest
from transformers.cache_utils import DynamicCache

from .. import UnsupportedCacheError, dynamic_cache, view
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import forward, prefilled, stock_forward
from ..testing.oracle import assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward


def pickled(value):
    return pickle.loads(pickle.dumps(value))


COPIERS = [copy.deepcopy, pickled, dynamic_cache]


@pytest.mark.feature("copy")
@pytest.mark.parametrize("duplicate", COPIERS)
@pytest.mark.parametrize("of_view", [False, True], ids=["cache", "view"])
def test_a_copy_is_independent_and_remembers_evictions(cache, pairs, duplicate, of_view):
    kv, kept = view(cache), select(pairs, tokens=[0, 5])
    for layer, (keys, values) in enumerate(kept):
        kv[layer] = keys.clone(), values.clone()
    twin = view(duplicate(kv if of_view else cache))
    assert twin.seen_tokens == 6
    assert_layers(twin, kept)
    twin[0][0].zero_()
    twin.reset()
    assert kv.seen_tokens == 6
    assert_layers(kv, kept)


@pytest.mark.feature("copy")
@pytest.mark.parametrize("duplicate", COPIERS)
def test_a_copy_goes_on_counting_after_an_eviction(cache, pairs, device, duplicate):
    for layer, pair in enumerate(select(pairs, tokens=[0, 5])):
        view(cache)[layer] = pair
    twin = append(duplicate(cache), random_pairs(1, name="more", device=device))
    assert (view(twin).seen_tokens, view(twin).stored_tokens(0)) == (7, 3)


@pytest.mark.feature("copy")
def test_a_pickled_cache_opens_without_kvcompat(cache, pairs):
    view(cache)[0] = select(pairs, tokens=[0])[0]
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.partition(".")[0])
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(cache))).load()
    assert "transformers" in modules
    assert "kvcompat" not in modules


@pytest.mark.feature("copy")
def test_copies_of_a_prefix_decode_alike(model, ids):
    cache, expected = prefilled(model, ids[:, :9]), uncached_logits(model, ids)[:, 9:]
    for duplicate in COPIERS:
        assert_close(forward(model, ids[:, 9:], duplicate(cache))[0], expected)
    assert view(cache).seen_tokens == 9


@pytest.mark.feature("copy")
def test_copies_of_a_sliding_window_decode_alike(sliding_model, ids):
    cache = prefilled(sliding_model, ids[:, :9])
    rebuilt = dynamic_cache(cache), dynamic_cache(cache, config=sliding_model.config)
    for twin in (copy.deepcopy(cache), pickled(cache), *rebuilt):
        assert view(twin).seen_tokens == 9
        assert_close(forward(sliding_model, ids[:, 9:], twin)[0], uncached_logits(sliding_model, ids)[:, 9:])


@pytest.mark.feature("legacy-tuples")
def test_pairs_from_a_sliding_window_are_whole_or_refused(sliding_model, ids):
    kv = view(prefilled(sliding_model, ids[:, :9]))
    if kv.stored_tokens(0) < 9:
        with pytest.raises(UnsupportedCacheError, match="rest of a longer sequence"):
            dynamic_cache(tuple(kv), config=sliding_model.config)
    # Written through a view, they can be told their position.
    twin = dynamic_cache(config=sliding_model.config)
    for layer, pair in enumerate(kv):
        view(twin)[layer] = pair
    view(twin).seen_tokens = 9
    assert_close(forward(sliding_model, ids[:, 9:], twin)[0], uncached_logits(sliding_model, ids)[:, 9:])


@pytest.mark.feature("legacy-tuples")
def test_pairs_of_different_lengths_end_at_one_position(pairs):
    ragged = [
        (keys[:, :, :length], values[:, :, :length]) for (keys, values), length in zip(pairs, [6, 4, 2], strict=True)
    ]
    kv = view(append(dynamic_cache(ragged), pairs))
    kv.truncate(6)
    assert_layers(kv, ragged)


@pytest.mark.feature("legacy-tuples")
def test_reading_a_tuple(pairs):
    kv = view(tuple(pairs))
    assert (len(kv), kv.seen_tokens, kv.stored_tokens(2), kv.max_tokens) == (3, 6, 6, None)
    assert_layers(kv, pairs)
    assert_layers(zip(kv.key_cache, kv.value_cache, strict=True), pairs)


@pytest.mark.feature("legacy-tuples")
def test_a_tuple_is_read_only(pairs):
    kv = view(tuple(pairs))
    for change in (
        lambda: kv.__setitem__(0, pairs[1]),
        lambda: kv.key_cache.append(pairs[0][0]),
        lambda: kv.truncate(2),
        lambda: kv.reorder([1, 0]),
        kv.reset,
    ):
        with pytest.raises(UnsupportedCacheError, match="read-only"):
            change()
    assert_layers(kv, pairs)


@pytest.mark.feature("legacy-tuples")
@pytest.mark.parametrize("container", [tuple, list, iter])
def test_a_cache_from_pairs_is_a_stock_cache_with_its_own_tensors(pairs, container):
    given = [(keys.clone(), values.clone()) for keys, values in pairs]
    cache = dynamic_cache(container(given))
    given[0][0].zero_()
    given[0][1].zero_()
    assert type(cache) is DynamicCache
    assert cache.get_seq_length() == 6
    assert_layers(seen_by_attention(cache, pairs), pairs)


@pytest.mark.feature("legacy-tuples")
def test_what_iteration_gives_makes_a_cache_again(cache, pairs):
    assert_layers(view(dynamic_cache(list(cache))), pairs)


@pytest.mark.feature("legacy-tuples")
def test_malformed_pairs_are_refused(pairs):
    with pytest.raises(UnsupportedCacheError, match="layer 1 is not a"):
        dynamic_cache([pairs[0], pairs[1][:1]])
    with pytest.raises(ValueError, match=r"layer 1: keys .* disagree"):
        dynamic_cache([pairs[0], (pairs[1][0], pairs[1][1][:, :, :2])])
    with pytest.raises(ValueError, match="batch size 1"):
        dynamic_cache([pairs[0], *select(pairs[1:], rows=[0])])


@pytest.mark.feature("legacy-tuples")
def test_whatever_the_model_returns_round_trips(model, family, ids):
    # A tuple by default up to 4.47, and a Cache after.
    legacy = tuple(view(stock_forward(model, ids[:, :9], None)[1]))
    assert_layers(legacy, reference_forward(family, ids[:, :9]).layers)
    assert_close(forward(model, ids[:, 9:], dynamic_cache(legacy))[0], uncached_logits(model, ids)[:, 9:])
