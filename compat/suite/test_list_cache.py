import copy
import pickle

import pytest
import torch
import transformers
from transformers.cache_utils import DynamicCache

from .. import ListCache, UnsupportedCacheError, dynamic_cache, view
from ..testing.caches import append, select
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate, tiny_model
from ..testing.oracle import assert_beams, assert_close, assert_generated, assert_layers, beam_options, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import PAD
from .needs import absent_unless

pytestmark = pytest.mark.feature("list-cache")


class Negating(ListCache):
    """Written as for 4.37. It stores its values negated, so code that went around it would be wrong."""

    def __init__(self):
        self.key_cache, self.value_cache, self._seen_tokens = [], [], 0

    def update(self, key_states, value_states, layer_idx, cache_kwargs):
        assert isinstance(cache_kwargs, dict)
        if layer_idx == 0:
            self._seen_tokens += key_states.shape[-2]
        if len(self.key_cache) <= layer_idx:
            self.key_cache.append(key_states)
            self.value_cache.append(-value_states)
        else:
            self.key_cache[layer_idx] = torch.cat([self.key_cache[layer_idx], key_states], dim=-2)
            self.value_cache[layer_idx] = torch.cat([self.value_cache[layer_idx], -value_states], dim=-2)
        return self.key_cache[layer_idx], -self.value_cache[layer_idx]


class Delegating(ListCache):
    def update(self, keys, values, layer_idx, cache_kwargs=None):
        keys, values = super().update(keys, -values, layer_idx, cache_kwargs)
        return keys, -values


class Uncounted(ListCache):
    def update(self, keys, values, layer_idx):
        if layer_idx < len(self.key_cache):
            keys, values = (
                torch.cat(parts, 2)
                for parts in zip((self.key_cache[layer_idx], -self.value_cache[layer_idx]), (keys, values), strict=True)
            )
        self.key_cache[layer_idx : layer_idx + 1], self.value_cache[layer_idx : layer_idx + 1] = [keys], [-values]
        return keys, values


def negated(pairs):
    return [(keys, -values) for keys, values in pairs]


def test_greedy(model, family, ids):
    cache = Negating()
    output, _ = generate(model, ids, 5, cache)
    assert_generated(model, ids, output)
    assert_layers(cache, negated(reference_forward(family, output.sequences[:, :-1]).layers))
    assert (cache._seen_tokens, cache.seen_tokens, view(cache).seen_tokens, cache.get_seq_length()) == (16,) * 4


def test_padded_beam_search(model, padded):
    cache = Negating()
    assert_beams(model, padded, generate(model, padded, 5, cache, **beam_options(3))[0], 3)
    assert cache.key_cache[2].shape[:3] == (6, 2, 16)


@pytest.mark.parametrize("kind", [Negating, Delegating, Uncounted])
def test_each_way_of_writing_update(kind, sliding_model, padded):
    cache = kind()
    assert_generated(sliding_model, padded, generate(sliding_model, padded, 5, cache)[0])
    assert (cache.seen_tokens, cache.get_seq_length(2)) == (16, 16)


@pytest.mark.feature("list-cache-forward")
def test_a_decode_loop(model, ids):
    cache = Negating()
    assert_close(decode(model, ids, cache, [7, 8, 11, 12]), uncached_logits(model, ids))
    assert cache.seen_tokens == 12


def test_the_old_methods(pairs):
    cache = ListCache.from_legacy_cache(pairs)
    assert (type(cache.key_cache), len(cache), cache.get_usable_length(3), cache.get_max_length()) == (list, 3, 6, None)
    assert [cache.get_mask_sizes(query, 0) for query in (2, torch.arange(2))] == [(8, 0)] * 2
    assert_layers(cache.to_legacy_cache(), pairs)
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices([2, 1])
    for tokens in (0, 9, 5, -1):
        cache.crop(tokens)
    for twin in (cache, copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))):
        assert_layers([twin[layer] for layer in range(3)], select(pairs, rows=[1, 0], tokens=slice(4)))
        assert twin.seen_tokens == 4
    cache.reset()
    assert (cache.key_cache, cache.seen_tokens, ListCache().key_cache) == ([], 0, [])


def test_the_usable_length_leaves_room_for_the_new_tokens(pairs):
    class Bounded(ListCache):
        def get_max_length(self):
            return 8

    cache = append(Bounded(), pairs)
    assert [cache.get_usable_length(tokens) for tokens in (1, 2, 3, 8)] == [6, 6, 5, 0]


def test_a_subclass_that_counts_for_its_base_counts_once(pairs):
    class Counting(Uncounted):
        def update(self, keys, values, layer_idx):
            updated = super().update(keys, values, layer_idx)
            if layer_idx == 0:
                self._seen_tokens += keys.shape[-2]
            return updated

    assert append(Counting(), pairs).seen_tokens == 6


def test_a_view(pairs):
    cache = append(Negating(), pairs)
    kv = view(cache)
    kv.truncate(5)
    kv.reorder([1, 0])
    kv[0] = kv[0][0][:, :, 3:], kv[0][1][:, :, 3:]
    expected = negated(select(pairs, rows=[1, 0], tokens=slice(5)))
    assert_layers(cache, [*select(expected[:1], tokens=slice(3, 5)), *expected[1:]])
    assert (kv.seen_tokens, cache._seen_tokens) == (5, 5)
    cache.scores = torch.zeros(2, 5)
    with pytest.raises(UnsupportedCacheError, match="`scores`"):
        kv.reorder([1, 0])


def test_prompt_lookup_is_right_or_refused(llama, device):
    prompt, cache = torch.arange(1, 50, device=device)[None], Negating()
    try:
        output, _ = generate(llama, prompt, 6, cache, prompt_lookup_num_tokens=3, eos_token_id=PAD)
    except UnsupportedCacheError:
        assert not hasattr(DynamicCache, "crop")
    else:
        assert_close(output.sequences[0, 49:], uncached_logits(llama, output.sequences)[0, 48:-1].argmax(-1), "tokens")
        assert cache.get_seq_length() >= 54


@pytest.mark.feature("hybrid")
def test_gemma_beyond_its_window_is_right_or_refused(ids, device):
    absent_unless(hasattr(transformers, "Gemma2Config"), "Gemma 2")
    gemma = tiny_model("gemma2", device=device, window=4)
    gemma.generation_config.cache_implementation = None
    if hasattr(gemma.config, "layer_types"):
        assert_generated(gemma, ids, generate(gemma, ids, 4, Negating())[0])
    else:
        with pytest.raises((UnsupportedCacheError, ValueError), match=r"own HybridCache|does not support an instance"):
            generate(gemma, ids, 4, Negating())


def test_a_subclass_keeps_its_own_names(pairs):
    class Own(ListCache):
        def __init__(self):
            self.layers = 3

        def update(self, k, v, layer, **options):
            self.options = options
            return super().update(k, v, layer)

        def get_seq_length(self, layer_idx=0):
            return self._seen_tokens

    cache, (keys, values) = Own(), pairs[0]
    cache.update(k=keys, v=values, layer=0, cache_kwargs={"sin": 1})
    assert cache.options == {"cache_kwargs": {"sin": 1}}
    cache.update(key_states=keys, value_states=values, layer_idx=0)
    cache.crop(max_length=7)
    assert (cache.layers, cache.get_seq_length(0, None), view(cache).stored_tokens(0)) == (3, 7, 7)


def test_an_update_that_takes_any_keyword_gets_every_one(pairs):
    class Open(ListCache):
        def update(self, keys, values, layer_idx, cache_kwargs=None, **options):
            self.received = cache_kwargs, options
            return super().update(keys, values, layer_idx)

    cache = Open()
    cache.update(*pairs[0], 0, kwargs={"scale": 2})
    assert cache.received == ({}, {"kwargs": {"scale": 2}})


def test_an_update_under_a_decorator_that_hides_its_signature(pairs):
    def timed(update):
        return lambda *args, **kwargs: update(*args, **kwargs)

    class Decorated(ListCache):
        @timed
        def update(self, keys, values, layer_idx, **options):
            self.received = options
            return super().update(keys, values, layer_idx)

    cache = append(Decorated(), pairs)
    assert cache.received == {"cache_kwargs": {}}
    assert_layers(cache, pairs)


class KeepsOlderTokensApart(ListCache):
    """KIVI's layout: the lists hold only the last two tokens."""

    def update(self, keys, values, layer, cache_kwargs=None):
        pair = super().update(keys, values, layer)
        older = vars(self).setdefault("older", {})
        if layer in older:
            pair = [torch.cat(parts, 2) for parts in zip(older[layer], pair, strict=True)]
        older[layer] = [tensor[:, :, :-2] for tensor in pair]
        self.key_cache[layer], self.value_cache[layer] = (tensor[:, :, -2:] for tensor in pair)
        return tuple(pair)

    def get_seq_length(self, layer=0):
        older = vars(self).get("older", {})
        return super().get_seq_length(layer) + (older[layer][0].shape[2] if layer in older else 0)


@pytest.mark.feature("list-cache")
def test_tokens_outside_the_lists_are_never_overlooked(pairs):
    cache = KeepsOlderTokensApart()
    for layer, pair in enumerate(pairs):
        cache.update(*pair, layer)
    kv = view(cache)
    for use in (lambda: kv[0], lambda: kv.key_cache[1], kv.to_tuple, lambda: dynamic_cache(cache)):
        with pytest.raises(UnsupportedCacheError, match="shows 2 of its 6 tokens"):
            use()


class KeepsFirstAndLast(ListCache):
    def __init__(self, evicts_in_update):
        super().__init__()
        self.evicts_in_update = evicts_in_update

    def update(self, keys, values, layer, cache_kwargs=None):
        pair = super().update(keys, values, layer)
        if self.evicts_in_update:
            self.evict(layer)
        return pair

    def evict(self, layer):
        slots = first_and_last(self.get_seq_length(layer))
        for entries in (self.key_cache, self.value_cache):
            entries[layer] = entries[layer][:, :, slots]


def first_and_last(tokens):
    return [0, *range(tokens - 4, tokens)]


@pytest.mark.parametrize("evicts_in_update", [True, False])
def test_a_subclass_that_evicts_keeps_its_positions(evicts_in_update, ids, device):
    model, cache, logits = tiny_model("mistral", device=device), KeepsFirstAndLast(evicts_in_update), []
    right = evicted_logits("mistral", ids, [9, 10, 11, 12], lambda step: first_and_last(step.keys.shape[2]))
    try:
        for start, stop in [(0, 9), (9, 10), (10, 11), (11, 12)]:
            logits.append(decode(model, ids, cache, [stop], start))
            for layer in () if evicts_in_update else range(3):
                cache.evict(layer)
    except UnsupportedCacheError:
        assert not hasattr(DynamicCache, "get_mask_sizes")
    else:
        assert_close(torch.cat(logits, 1), right)


def test_lists_that_lose_their_end_are_rolled_back(ids, device):
    model, cache = tiny_model("mistral", device=device), ListCache()
    decode(model, ids, cache, [10])
    for entries in (cache.key_cache, cache.value_cache):
        entries[:] = [tensor[:, :, :8].clone() for tensor in entries]
    assert_close(decode(model, ids, cache, [9], 8), uncached_logits(model, ids)[:, 8:9])


@pytest.mark.parametrize(
    "call", [("reorder_cache", torch.tensor([1, 0])), ("batch_repeat_interleave", 2), ("crop", -1), ("reset",)]
)
def test_inherited_methods_leave_no_state_behind(pairs, call):
    name, *args = call
    with_state, with_constant = append(ListCache(), pairs), append(ListCache(), pairs)
    with_state.norms, with_constant.rotation = [keys.norm(dim=-1) for keys, _ in pairs], torch.eye(pairs[0][0].shape[3])
    with pytest.raises(UnsupportedCacheError, match=f"`norms`, so it needs a {name}"):
        getattr(with_state, name)(*args)
    assert_layers(with_state, pairs)
    getattr(with_constant, name)(*args)
    assert not (len(with_constant) and torch.equal(with_constant.key_cache[0], pairs[0][0]))


def test_an_eviction_that_spares_the_first_layer(ids, device):
    model, cache = tiny_model("mistral", device=device), KeepsFirstAndLast(evicts_in_update=False)
    decode(model, ids, cache, [9])
    cache.evict(1)
    with pytest.raises(UnsupportedCacheError, match=r"one token at a time|true positions"):
        decode(model, ids, cache, [12], 9)
