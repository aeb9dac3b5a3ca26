"""Old code's dealings with stock caches. The releases that it was written for run these tests too, as their oracle."""

import copy
import copyreg
import pickle

import pytest
import torch
import transformers
from transformers import cache_utils
from transformers.cache_utils import DynamicCache

from .. import legacy
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import decode, generate, stock_forward, tiny_model
from ..testing.oracle import assert_close, assert_generated, assert_layers, uncached_logits
from ..testing.reference import reference_forward
from .needs import absent_unless, need_backend, need_class, need_static

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("legacy_mode")]


@pytest.fixture
def mistral(device):
    return tiny_model("mistral", device=device)


def need_crop():
    absent_unless(hasattr(DynamicCache, "crop"), "crop")


def test_the_lists_are_real_lists(cache, pairs):
    keys = [pair[0] for pair in pairs]
    assert isinstance(cache.key_cache, list)
    assert torch.equal(torch.stack(cache.key_cache), torch.stack(keys))
    assert torch.equal(torch.cat(cache.key_cache[1:] + cache.key_cache[:1]), torch.cat([*keys[1:], keys[0]]))
    assert torch.equal(next(reversed(cache.value_cache)), pairs[-1][1])
    assert (DynamicCache().key_cache, bool(DynamicCache().value_cache), bool(DynamicCache())) == ([], False, False)


def test_a_list_that_is_held_follows_the_cache_until_it_is_rebound(cache, pairs, device):
    held = cache.key_cache
    append(cache, random_pairs(1, name="more", device=device))
    assert held[2].shape[2] == 7
    cache.key_cache = []
    for keys in held:
        cache.key_cache.append(keys[:, :, :4])
    cache.value_cache = [values[:, :, :4] for values in cache.value_cache]
    assert ([keys.shape[2] for keys in held], cache.seen_tokens) == ([7, 7, 7], 7)
    assert_layers(seen_by_attention(cache, pairs), select(pairs, tokens=slice(4)))


def test_writes_may_change_the_batch_and_the_dtype(cache, pairs):
    for layer in range(len(cache)):
        cache.key_cache[layer] = cache.key_cache[layer][[1, 1, 0]].double()
        cache.value_cache[layer] = cache.value_cache[layer][[1, 1, 0]].double()
    expected = [(keys.double(), values.double()) for keys, values in select(pairs, rows=[1, 1, 0])]
    assert_layers(seen_by_attention(cache, expected), expected)


def test_removing_layers(cache, pairs, mistral, ids):
    assert torch.equal(cache.key_cache.pop(), pairs[2][0])
    del cache.value_cache[-1]
    assert (len(cache), cache.get_seq_length(2), cache.get_seq_length(1)) == (2, 0, 6)
    cache.key_cache.clear()
    cache.value_cache[:] = []
    assert_close(decode(mistral, ids, cache, [8, 12]), uncached_logits(mistral, ids))


def test_placeholders_keep_their_places(pairs):
    cache = DynamicCache()
    cache.key_cache, cache.value_cache = [None] * 3, [[], [], []]
    cache.key_cache[1], cache.value_cache[1] = pairs[1]
    assert (len(cache.key_cache), cache.key_cache[0], cache.value_cache[2]) == (3, None, [])
    assert cache.get_seq_length(1) == 6


def test_a_shallow_copy_that_is_rebound_is_independent(cache, device):
    twin = copy.copy(cache)
    twin.key_cache, twin.value_cache = list(cache.key_cache), list(cache.value_cache)
    append(twin, random_pairs(1, name="more", device=device))
    assert (cache.get_seq_length(), twin.get_seq_length()) == (6, 7)


def test_the_counter_moves_only_in_update(cache, device):
    cache.key_cache[0], cache.value_cache[0] = cache.key_cache[0][:, :, :2], cache.value_cache[0][:, :, :2]
    assert (cache.seen_tokens, cache.get_seq_length(), cache.get_usable_length(1, 1)) == (6, 2, 6)
    cache.seen_tokens += 10
    append(cache, random_pairs(1, name="more", device=device))
    assert cache.seen_tokens == 17


def test_reset_forgets_what_was_added_to_the_counter(cache, pairs):
    need_class("CacheLayerMixin")
    cache.seen_tokens += 10
    cache.reset()
    assert (cache.get_seq_length(), cache.seen_tokens) == (0, 0)
    assert append(cache, pairs).seen_tokens == 6


def test_an_update_that_is_patched_into_the_stock_class(mistral, padded, monkeypatch):
    def update(self, key_states, value_states, layer_idx, cache_kwargs=None):
        if len(self.key_cache) <= layer_idx:
            self.key_cache.append(key_states)
            self.value_cache.append(value_states)
        else:
            self.key_cache[layer_idx] = torch.cat([self.key_cache[layer_idx], key_states], -2)
            self.value_cache[layer_idx] = torch.cat([self.value_cache[layer_idx], value_states], -2)
        if layer_idx == 0:
            self.seen_tokens += key_states.shape[-2]
        return self.key_cache[layer_idx], self.value_cache[layer_idx]

    monkeypatch.setattr(DynamicCache, "update", update, raising=False)
    output, cache = generate(mistral, padded, 3, DynamicCache())
    assert_generated(mistral, padded, output)
    assert cache.seen_tokens == 14


def test_tuples_indexing_and_iteration(cache, pairs):
    assert_layers([(keys, values) for keys, values in cache], pairs)
    assert_layers([cache[layer] for layer in range(3)], pairs)
    assert_layers(DynamicCache.from_legacy_cache(cache.to_legacy_cache()), pairs)
    assert (len(DynamicCache.from_legacy_cache(None)), cache.get_max_length()) == (0, None)
    with pytest.raises(KeyError):
        cache[3]


def test_a_tuple_can_be_passed_twice(mistral, ids):
    past = tuple(reference_forward("mistral", ids[:, :8]).layers)
    for _ in range(2):
        output = mistral(ids[:, 8:], past_key_values=past, use_cache=True)
        assert_close(output.logits, uncached_logits(mistral, ids)[:, 8:])
    assert (type(output.past_key_values), output.past_key_values[0][0].shape[2]) == (tuple, 12)


@pytest.mark.parametrize(("argument", "kept"), [(4, 4), (-2, 4), (0, 0), (9, 6)])
def test_crop(cache, pairs, argument, kept):
    need_crop()
    cache.crop(max_length=argument)
    assert (cache.get_seq_length(), cache.seen_tokens) == (kept, kept)
    assert_layers(seen_by_attention(cache, pairs), select(pairs, tokens=slice(kept)))


def test_crop_sets_the_counter_whatever_was_evicted(cache, pairs, device):
    need_crop()
    for layer, (keys, values) in enumerate(select(pairs, tokens=[0, 1, 4, 5])):
        cache.key_cache[layer], cache.value_cache[layer] = keys, values
    cache.seen_tokens += 10
    cache.crop(3)
    assert (cache.get_seq_length(), cache.seen_tokens) == (3, 3)
    assert_layers(seen_by_attention(cache, pairs), select(pairs, tokens=[0, 1, 4]))
    assert append(cache, random_pairs(1, name="more", device=device)).seen_tokens == 4


def test_removing_more_tokens_than_there_are_leaves_none(cache):
    need_class("CacheLayerMixin")  # The lists' own crop() takes the shortfall for another count from the end.
    cache.crop(-8)
    assert (cache.get_seq_length(), cache.seen_tokens) == (0, 0)


def test_splitting_a_batch(cache, pairs):
    need_crop()
    extra = [3] if "num_hidden_layers" in DynamicCache.batch_split.__code__.co_varnames else []
    splits = cache.batch_split(2, 1, *extra)
    assert_layers(splits[1], select(pairs, rows=[1]))
    assert_layers(DynamicCache.from_batch_splits(splits[::-1], *extra), select(pairs, rows=[1, 0]))


def test_a_sliding_layer_is_whole_or_refused(sliding_model, ids):
    cache = stock_forward(sliding_model, ids, None)[1]
    try:
        assert cache[0][0].shape[2] == 12
    except legacy.LegacyError as error:
        assert "made without a config" in str(error)  # noqa: PT017


@pytest.mark.parametrize("counter", ["seen_tokens", "_seen_tokens"])
def test_a_pickle_of_the_lists(mistral, ids, counter):
    absent_unless(counter == "seen_tokens" or "seen_tokens" not in vars(DynamicCache()), "later counter")
    keys, values = map(list, zip(*reference_forward("mistral", ids[:, :8]).layers, strict=True))

    class Saved:
        def __reduce__(self):
            return (
                copyreg._reconstructor,
                (DynamicCache, object, None),
                {counter: 8, "key_cache": keys, "value_cache": values},
            )

    cache = copy.deepcopy(pickle.loads(pickle.dumps(Saved())))
    assert cache.seen_tokens == 8
    assert_close(decode(mistral, ids, cache, [12], start=8), uncached_logits(mistral, ids)[:, 8:])


def test_a_static_cache_has_buffers_and_takes_positions(eager_llama, ids, device):
    need_static()
    cache = transformers.StaticCache(eager_llama.config, 2, 16, device, torch.float32)
    assert (cache.key_cache[2].shape, cache.get_max_length(), cache.max_cache_len) == ((2, 2, 16, 8), 16, 16)
    positions, expected = torch.arange(12, device=device), uncached_logits(eager_llama, ids)
    eager_llama(ids.flip(1)[:, :3], past_key_values=cache, cache_position=positions[:3], use_cache=True)
    before = cache.get_seq_length()
    for span in (slice(0, 10), slice(6, 12)):  # Each overwrites what was there.
        logits = eager_llama(ids[:, span], past_key_values=cache, cache_position=positions[span], use_cache=True).logits
        assert_close(logits, expected[:, span])
    assert int(before) == 3
    for buffer in cache.key_cache + cache.value_cache:
        buffer.zero_()
    assert_generated(eager_llama, ids, generate(eager_llama, ids, 3, cache)[0])


def test_a_static_update_writes_where_it_is_told(llama, pairs, device):
    need_static()
    cache = transformers.StaticCache(config=llama.config, max_batch_size=2, max_cache_len=9, device=device)
    keys, _ = cache.update(*pairs[0], 0, {"cache_position": torch.arange(2, 8, device=device)})
    assert (torch.equal(keys[:, :, 2:8], pairs[0][0]), bool(keys[:, :, :2].any())) == (True, False)


def test_a_static_cache_is_no_sliding_one(llama, device):
    need_class("QuantizedCache")
    cache = transformers.StaticCache(llama.config, 1, 8, device)
    assert not isinstance(cache, cache_utils.SlidingWindowCache)


def test_a_removed_algorithm_says_what_to_use():
    absent_unless("SinkCache" not in vars(cache_utils), "missing SinkCache")
    with pytest.raises(legacy.LegacyError, match="streaming_llm"):
        transformers.SinkCache(window_length=8, num_sink_tokens=2)


@pytest.mark.feature("legacy-quantized")
def test_the_quantized_store(eager_llama, ids, device):
    need_backend("hqq")
    options = {"nbits": 8, "q_group_size": 16, "residual_length": 2, "compute_dtype": torch.float32, "device": device}
    cache = cache_utils.HQQQuantizedCache(transformers.QuantizedCacheConfig("HQQ", **options))
    stock_forward(eager_llama, ids[:, :8], cache)
    assert (cache.key_cache[0].numel(), hasattr(DynamicCache(), "_quantized_key_cache")) == (0, False)
    for layer in range(3):
        for store, axis in (
            (cache._quantized_key_cache, cache.axis_key),
            (cache._quantized_value_cache, cache.axis_value),
        ):
            store[layer] = cache._quantize(cache._dequantize(store[layer])[:, :, :6].contiguous(), axis=axis)
    cache._seen_tokens = 6
    logits = decode(eager_llama, ids, cache, range(7, 13), start=6)
    assert_close(logits, uncached_logits(eager_llama, ids)[:, 6:], tolerance=0.13)


@pytest.mark.feature("legacy-quantized")
def test_cache_processor_shows_the_store(llama, pairs, device):
    need_backend("hqq")
    need_class("CacheLayerMixin")
    config = transformers.QuantizedCacheConfig("HQQ", 8, q_group_size=16, compute_dtype=torch.float32, device=device)
    processor = append(cache_utils.HQQQuantizedCache(config), pairs).cache_processor
    assert_close(processor._dequantize(processor._quantized_keys[1]), pairs[1][0], tolerance=0.05)
    assert DynamicCache().cache_processor is None
