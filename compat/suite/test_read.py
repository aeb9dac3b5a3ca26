import re

import pytest
import torch
import transformers
from transformers import cache_utils

from .. import UnsupportedCacheError, dynamic_cache, view
from ..testing.caches import append, random_pairs, select, stock_cache
from ..testing.models import forward, prefilled
from ..testing.oracle import assert_close, assert_layers
from ..testing.reference import reference_forward
from ..testing.weights import LAYERS

pytestmark = pytest.mark.feature("read")


def test_layers(cache, pairs):
    kv = view(cache)
    assert len(kv) == len(kv.key_cache) == len(kv.value_cache) == LAYERS
    assert_layers(kv, pairs)
    assert_layers([kv[-1], kv[0]], [pairs[-1], pairs[0]])
    assert_layers(zip(kv.key_cache, kv.value_cache, strict=True), pairs)
    assert_layers(zip(kv.key_cache[1:], kv.value_cache[1:], strict=True), pairs[1:])


def test_counts_are_plain_integers(cache):
    kv = view(cache)
    counts = [kv.seen_tokens, kv.stored_tokens(0), kv.stored_tokens(-1), kv.stored_tokens(LAYERS)]
    assert [(type(count), count) for count in counts] == [(int, 6), (int, 6), (int, 6), (int, 0)]
    assert kv.max_tokens is None


def test_a_read_copies_nothing(pairs):
    cache = cache_utils.DynamicCache()
    keys, values = cache.update(*pairs[0], 0)
    assert [tensor.data_ptr() for tensor in view(cache)[0]] == [keys.data_ptr(), values.data_ptr()]


def test_an_empty_cache(model):
    for cache in (cache_utils.DynamicCache(), dynamic_cache(), dynamic_cache(config=model.config)):
        kv = view(cache)
        assert (len(kv), list(kv), kv.key_cache, kv.seen_tokens, kv.stored_tokens(0)) == (0, [], [], 0, 0)
        assert not kv
        with pytest.raises(IndexError, match="layer 0 is out of range"):
            kv[0]


def test_a_view_follows_its_cache(pairs, device):
    cache = dynamic_cache()
    kv = view(cache)
    keys = kv.key_cache
    more = random_pairs(2, name="more", device=device)
    append(append(cache, pairs), more[:1])
    # As in the middle of a forward pass, the first layer is ahead.
    assert [kv.stored_tokens(layer) for layer in range(LAYERS)] == [8, 6, 6]
    assert kv.seen_tokens == 8
    assert_close(keys[0], torch.cat([pairs[0][0], more[0][0]], 2), "keys")


def test_an_emptied_layer_keeps_its_index(cache, pairs):
    kv = view(cache)
    empty = pairs[1][0][:, :, :0], pairs[1][1][:, :, :0]
    kv[1] = empty
    assert_layers(kv, [pairs[0], empty, pairs[2]])


def test_an_emptied_last_layer_still_counts(cache, pairs):
    kv, empty = view(cache), select(pairs, tokens=slice(0))[2]
    kv[2] = empty
    assert len(kv) == len(kv.key_cache) == len(kv.value_cache) == LAYERS
    assert_layers(kv, [*pairs[:2], empty])


def test_a_negative_index_counts_from_the_last_filled_layer(llama, pairs):
    kv = view(append(dynamic_cache(config=llama.config), pairs[:2]))
    assert_layers([kv[-2], kv[-1]], pairs[:2])
    assert_layers([(kv.key_cache[layer], kv.value_cache[layer]) for layer in (-2, -1)], pairs[:2])


def test_every_placeholder_for_a_skipped_layer_reads_as_no_tokens(pairs):
    empty = pairs[1][0][:, :, :0], pairs[1][1][:, :, :0]
    for placeholder in (None, [], torch.empty(0)):
        skipping = pairs[0], (placeholder, placeholder), pairs[2]
        assert_layers(view(skipping), [pairs[0], empty, pairs[2]])
        assert_layers(view(dynamic_cache(skipping)), [pairs[0], empty, pairs[2]])


def test_a_layer_that_update_skipped_reads_as_no_tokens(pairs):
    cache, last = stock_cache(pairs[:1]), select(pairs, tokens=slice(2))[2]
    expected = [pairs[0], select(pairs, tokens=slice(0))[1], last]
    try:
        cache.update(*last, 2)
    except IndexError:  # Up to 4.44 it appends the layer in the next place, and then cannot find it.
        del expected[1]
    assert_layers(view(cache), expected)
    assert_layers(view(dynamic_cache(cache)), expected)


@pytest.mark.parametrize(("index", "error"), [(LAYERS, IndexError), (-LAYERS - 1, IndexError), ("0", TypeError)])
def test_a_bad_index(cache, index, error):
    with pytest.raises(error, match="layer"):
        view(cache)[index]


def test_a_sliding_window_counts_what_has_left_it(sliding_model, ids):
    cache = forward(sliding_model, ids[:, 11:], prefilled(sliding_model, ids[:, :11]))[1]
    kv = view(cache)
    stored = kv.stored_tokens(0)
    assert kv.seen_tokens == 12
    assert stored >= sliding_model.config.sliding_window - 1
    # The first layer's keys do not depend on what attention could see.
    assert_close(kv[0][0], reference_forward("mistral", ids).layers[0][0][:, :, -stored:], "keys")


def test_a_subclass(pairs):
    class Tagged(cache_utils.DynamicCache):
        tag = "mine"

    assert_layers(view(append(Tagged(), pairs)), pairs)


def test_a_class_without_its_usual_storage_is_refused_by_name_and_release(pairs):
    classes = [found for found in vars(cache_utils).values() if isinstance(found, type)]
    kinds = {kind for kind in classes if issubclass(kind, cache_utils.Cache)}
    kinds -= {cache_utils.Cache, cache_utils.DynamicCache}
    assert kinds
    for kind in kinds:
        # Reading such a cache as a dynamic one would miss most of its tokens.
        lookalike = stock_cache(pairs)
        lookalike.__class__ = kind
        message = f"{kind.__name__} on transformers {transformers.__version__}"
        with pytest.raises(UnsupportedCacheError, match=re.escape(message)):
            view(lookalike)


def test_an_unknown_layout_is_refused():
    class Homemade(cache_utils.Cache):
        def __init__(self):
            vars(self)["blocks"] = {}

    with pytest.raises(UnsupportedCacheError, match=r"Homemade on transformers .* layout is unknown"):
        view(Homemade())
    with pytest.raises(UnsupportedCacheError, match=r"NoneType .* expected a transformers Cache"):
        view(None)
