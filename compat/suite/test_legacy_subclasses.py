"""Caches and layers that old code defines, under a model."""

import functools
import inspect

import pytest
import torch
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from .. import legacy
from ..testing import check_cache, tiny_model
from ..testing.caches import select
from ..testing.models import decode, generate
from ..testing.oracle import assert_close, assert_generated, assert_layers, beam_options, uncached_logits
from .needs import absent_unless, need_class, need_static

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("legacy_mode")]


@pytest.fixture
def mistral(device):
    return tiny_model("mistral", device=device)


def append_to_lists(self, key_states, value_states, layer_idx, cache_kwargs=None):
    if layer_idx == 0:
        self.seen_tokens += key_states.shape[-2]
    for entries, new in ((self.key_cache, key_states), (self.value_cache, value_states)):
        entries[layer_idx : layer_idx + 1] = [torch.cat([*entries[layer_idx : layer_idx + 1], new], -2)]
    return self.key_cache[layer_idx], self.value_cache[layer_idx]


class DefinedBefore(DynamicCache):
    update = append_to_lists

    def __init__(self, label="with an argument"):
        super().__init__()
        self.key_cache, self.value_cache, self.label = [], [], label


def test_a_subclass_that_owns_its_lists():
    class DefinedAfter(DynamicCache):
        update = append_to_lists

    check_cache(DefinedBefore)
    check_cache(DefinedAfter)
    legacy.disable()
    assert (DefinedBefore.__bases__, DefinedAfter.__bases__) == ((DynamicCache,), (DynamicCache,))


def test_a_filled_cache_whose_class_is_swapped(mistral, ids):
    cache = DynamicCache()
    decode(mistral, ids, cache, [8])
    cache.__class__ = DefinedBefore
    assert_close(decode(mistral, ids, cache, [12], start=8), uncached_logits(mistral, ids)[:, 8:])


def test_swapping_the_class_keeps_the_count_of_evicted_tokens(cache, pairs):
    kept = select(pairs, tokens=[0, 5])
    for layer, (keys, values) in enumerate(kept):
        cache.key_cache[layer], cache.value_cache[layer] = keys, values
    cache.__class__ = DefinedBefore
    assert (cache.get_seq_length(), cache.seen_tokens) == (2, 6)
    assert_layers(zip(cache.key_cache, cache.value_cache, strict=True), kept)


def test_a_subclass_that_calls_its_base_by_name():
    class ByName(DynamicCache):
        def update(self, keys, values, layer_idx, cache_kwargs=None):
            DynamicCache.update(self, keys, values, layer_idx, cache_kwargs)
            return self.key_cache[layer_idx], self.value_cache[layer_idx]

    check_cache(ByName)


def test_a_static_subclass_that_writes_its_buffers(eager_llama, ids, device):
    need_static()

    class Writing(cache_utils.StaticCache):
        def update(self, keys, values, layer_idx, cache_kwargs=None):
            slots = cache_kwargs["cache_position"]
            self.key_cache[layer_idx][:, :, slots], self.value_cache[layer_idx][:, :, slots] = keys, values
            return self.key_cache[layer_idx], self.value_cache[layer_idx]

    cache = Writing(eager_llama.config, 2, 20, device, torch.float32)
    assert_generated(eager_llama, ids, generate(eager_llama, ids, 3, cache)[0])


def test_a_subclass_that_only_passes_four_arguments_on(mistral, ids):
    received = []

    class Logging(DynamicCache):
        def update(self, keys, values, layer_idx, cache_kwargs):
            received.append(cache_kwargs)
            return super().update(keys, values, layer_idx, cache_kwargs)

    assert_generated(mistral, ids, generate(mistral, ids, 2, Logging())[0])
    cos, sin = received[0]["cos"], received[0]["sin"]
    assert_close(cos.square() + sin.square(), torch.ones_like(cos))
    if "cache_position" in received[0] or hasattr(cache_utils, "CacheLayerMixin"):
        assert [found["cache_position"].tolist() for found in received[::3]] == [list(range(12)), [12]]


def test_update_is_told_the_rotation(mistral, ids):
    received = []

    class Logging(DynamicCache):
        def update(self, keys, values, layer_idx, cache_kwargs):
            received.append(cache_kwargs)
            return super().update(keys, values, layer_idx, cache_kwargs)

    decode(mistral, ids, Logging(), [12])
    # The first dimension turns by one radian for each position.
    angles = torch.arange(12.0, device=ids.device)
    for name, expected in {"cos": angles.cos(), "sin": angles.sin()}.items():
        assert_close(received[0][name][..., 0].flatten()[:12], expected, name)


def test_an_update_that_is_set_on_one_cache(mistral, ids):
    cache, received = DynamicCache(), []

    def update(keys, values, layer_idx, cache_kwargs):
        received.append((layer_idx, "cos" in cache_kwargs))
        return DynamicCache.update(cache, keys, values, layer_idx, cache_kwargs)

    cache.update = update
    assert_close(decode(mistral, ids, cache, [11, 12]), uncached_logits(mistral, ids))
    assert received == [(0, True), (1, True), (2, True)] * 2


def test_an_update_gets_cache_kwargs_by_name_and_no_keyword_that_it_never_knew(mistral, ids):
    received = []

    def decorated(update):
        @functools.wraps(update)
        def wrapper(self, keys, values, layer_idx, *given, **named):
            # Until 5.3 the model passes it by position, and that stays so.
            received.append((len(given), set(named)))
            return update(self, keys, values, layer_idx, *given, **named)

        return wrapper

    class Old(DynamicCache):
        @decorated
        def update(self, keys, values, layer_idx, cache_kwargs=None, **options):
            return super().update(keys, values, layer_idx, cache_kwargs)

    assert_close(decode(mistral, ids, Old(), [11, 12]), uncached_logits(mistral, ids))
    is_passed = "cache_kwargs" in inspect.signature(Cache.update).parameters
    assert received == [(1, set()) if is_passed else (0, {"cache_kwargs"})] * 6


def test_a_cache_from_scratch_never_ignores_beams(mistral, ids):
    need_class("CacheLayerMixin")

    class Scratch(Cache):
        def __init__(self):
            super().__init__()
            self.store = {}

        def update(self, keys, values, layer_idx, cache_kwargs=None):
            old = self.store.get(layer_idx, (keys[:, :, :0], values[:, :, :0]))
            self.store[layer_idx] = torch.cat([old[0], keys], 2), torch.cat([old[1], values], 2)
            return self.store[layer_idx]

        def get_seq_length(self, layer_idx=0):
            return self.store[layer_idx][0].shape[2] if layer_idx in self.store else 0

    assert_generated(mistral, ids, generate(mistral, ids, 3, Scratch())[0])
    with pytest.raises(legacy.LegacyError, match=r"reorder_cache\(\) of its own"):
        generate(mistral, ids, 3, Scratch(), **beam_options(2))


def test_an_own_crop_is_not_told_to_empty_the_cache(mistral, device):
    absent_unless(hasattr(DynamicCache, "crop"), "crop")

    class Cropping(DynamicCache):
        def crop(self, max_length):
            kept = max_length if max_length >= 0 else self.get_seq_length() + max_length
            self.key_cache = [keys[:, :, :kept] for keys in self.key_cache]
            self.value_cache = [values[:, :, :kept] for values in self.value_cache]

    # Every token has come before, so some guesses are rejected; at the last step there is none to reject.
    prompt = torch.arange(1, 50, device=device)[None]
    cache, options = Cropping(), {"prompt_lookup_num_tokens": 2, "eos_token_id": 0}
    output, _ = generate(mistral, prompt, 6, cache, **options)
    assert_close(output.sequences, generate(mistral, prompt, 6, eos_token_id=0)[0].sequences, "tokens")
    assert cache.get_seq_length() == output.sequences.shape[1] - 1


def test_a_layer_written_for_4_56(mistral, padded):
    need_class("QuantizedLayer")

    class Layer(cache_utils.CacheLayerMixin):
        def lazy_initialization(self, key_states):
            self.keys = self.values = key_states[:, :, :0]

        def update(self, key_states, value_states, cache_kwargs=None):
            if self.keys is None:
                self.lazy_initialization(key_states)
            assert int(cache_kwargs["cache_position"][0]) == self.get_seq_length()
            self.keys, self.values = torch.cat([self.keys, key_states], 2), torch.cat([self.values, value_states], 2)
            return self.keys, self.values

        def get_seq_length(self):
            return 0 if self.keys is None else self.keys.shape[2]

        def get_mask_sizes(self, cache_position):
            return self.get_seq_length() + cache_position.shape[0], 0

        def get_max_cache_shape(self):
            return -1

    cache = Cache(layers=[Layer() for _ in range(3)])
    assert_generated(mistral, padded, generate(mistral, padded, 3, cache)[0])
    assert cache.get_max_length() is None


def test_old_code_is_refused_once_its_cache_is_at_its_maximum_length(ids):
    class Window(DynamicCache):
        def get_max_length(self):
            return 8

    model = tiny_model("qwen2", device=ids.device)
    legacy.enable(written_for="4.36")
    assert_generated(model, ids[:, :5], generate(model, ids[:, :5], 4, Window())[0])
    with pytest.raises(legacy.LegacyError, match="full at 8 tokens"):
        generate(model, ids[:, :6], 4, Window())

    class Subclass(type(model)):
        def forward(self, input_ids, past_key_values):
            return super().forward(input_ids=input_ids, past_key_values=past_key_values, use_cache=True)

    model.__class__, cache = Subclass, Window()
    model(ids[:, :8], past_key_values=cache)
    with pytest.raises(legacy.LegacyError, match="full at 8 tokens"):
        model(ids[:, 8:9], past_key_values=cache)


def test_cache_kwargs_given_by_name_reach_a_layer(pairs):
    need_class("QuantizedLayer")
    received = []

    class Layer(cache_utils.DynamicLayer):
        def update(self, key_states, value_states, cache_kwargs=None):
            received.append(cache_kwargs)
            return super().update(key_states, value_states, cache_kwargs)

    updated = Cache(layers=[Layer()]).update(*pairs[0], 0, cache_kwargs={"scale": 2})
    assert received == [{"scale": 2}]
    assert_layers([updated], pairs[:1])
