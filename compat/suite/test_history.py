"""An evicted cache in stock code, with nothing patched: right, or refused where no release could be."""

import copy
import pickle
from functools import partial

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.cache_utils import Cache, DynamicCache

from .. import UnsupportedCacheError, dynamic_cache, static_cache, view
from ..testing.caches import append, random_pairs, select
from ..testing.eviction import evicted_logits
from ..testing.models import decode, generate_real_tokens, stock_forward, tiny_model
from ..testing.oracle import assert_close, assert_layers, beam_options, uncached_logits
from ..testing.weights import PAD
from .needs import absent_unless, need_static

ASKS_FOR_MASK_SIZES = hasattr(Cache, "get_mask_sizes")
SCATTERED, TAIL = [[0, 5, 6, 7]] * 3, [[2, 3, 4, 5, 6, 7]] * 3
UNEQUAL = [[0, 5, 6, 7], [1, 7], [0, 1, 2, 3, 7]]

eviction, in_stock_code = pytest.mark.feature("eviction"), pytest.mark.feature("stock-after-eviction")


def evicted(model, ids, kept):
    """Fill a cache with eight tokens, and keep some of them in each layer."""
    mask = (ids[:, :8] != PAD).long()
    inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    cache = dynamic_cache(stock_forward(model, ids[:, :8], dynamic_cache(), **inputs)[1])
    for layer, (keys, values) in enumerate(view(cache)):
        view(cache)[layer] = keys[:, :, kept[layer]], values[:, :, kept[layer]]
    return cache


def oracle(model, ids, kept):
    def policy(step):
        return kept[step.layer] if step.is_prefill else None

    return evicted_logits(model.config.model_type, ids, [8, ids.shape[1]], policy)[:, 8:]


def assert_generates(model, prompt, cache, kept):
    output, _ = generate_real_tokens(model, prompt, 3, cache)
    right = oracle(model, output.sequences[:, :-1], kept)[:, prompt.shape[1] - 9 :]
    assert_close(torch.stack(output.scores, 1)[..., PAD + 1 :], right[..., PAD + 1 :])


@in_stock_code
@pytest.mark.parametrize("duplicate", [lambda cache: cache, copy.deepcopy, dynamic_cache, "pickle"])
def test_the_model_and_generate_go_on(model, ids, duplicate):
    absent_unless(ASKS_FOR_MASK_SIZES, "models that ask the cache for the size of their mask")
    caches = [evicted(model, ids, SCATTERED) for _ in range(2)]
    first, second = pickle.loads(pickle.dumps(caches)) if duplicate == "pickle" else map(duplicate, caches)
    assert_close(decode(model, ids, first, [9, 12], start=8), oracle(model, ids, SCATTERED))
    assert_generates(model, ids, second, SCATTERED)


@in_stock_code
def test_padding_and_unequal_layers(model, ids, padded):
    absent_unless(ASKS_FOR_MASK_SIZES, "models that ask the cache for the size of their mask")
    assert_generates(model, padded, evicted(model, padded, TAIL), TAIL)
    assert_generates(model, ids[:, :9], evicted(model, ids, UNEQUAL), UNEQUAL)


@in_stock_code
def test_beams(llama, ids):
    absent_unless(ASKS_FOR_MASK_SIZES, "models that ask the cache for the size of their mask")
    cache = evicted(llama, ids[:1], SCATTERED)
    cache.batch_repeat_interleave(3)
    output, _ = generate_real_tokens(llama, ids[:1, :10], 3, cache, **beam_options(3))
    right = oracle(llama, output.sequences, SCATTERED)[:, 1:-1].log_softmax(-1)
    assert_close(output.sequences_scores, right.gather(2, output.sequences[:, 10:, None]).sum((1, 2)))


@in_stock_code
def test_the_end_of_a_sequence_slides_on(ids, device):
    absent_unless(ASKS_FOR_MASK_SIZES, "models that ask the cache for the size of their mask")
    model = tiny_model("mistral", device=device, window=6)
    logits = decode(model, ids, evicted(model, ids, TAIL), [9, 12], start=8)
    assert_close(logits, uncached_logits(model, ids)[:, 8:])
    cache = dynamic_cache(config=model.config)  # From 4.56 its layers slide by themselves.
    decode(model, ids, cache, [8])
    for layer, (keys, values) in enumerate(view(cache)):
        view(cache)[layer] = keys[:, :, -3:], values[:, :, -3:]
    mask = (torch.arange(12, device=device) >= 5).long().expand(2, -1)
    whole = stock_forward(model, ids[:, :8], dynamic_cache())[1]
    right = stock_forward(model, ids[:, 8:], whole, attention_mask=mask)[0]
    assert_close(decode(model, ids, cache, [9, 11, 12], start=8), right)


@eviction
@pytest.mark.parametrize("kept", [SCATTERED, TAIL, UNEQUAL])
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("new", [1, 3])
def test_generate_is_right_or_refused(model, ids, padded, kept, is_padded, new):
    ids = (padded if is_padded else ids)[:, : 8 + new]
    cache = evicted(model, ids, kept)
    try:
        assert_generates(model, ids, cache, kept)
    except UnsupportedCacheError:
        assert view(cache).seen_tokens == 8
    except ValueError as error:  # Up to 4.47 eager attention checks the size of its mask.
        assert "should be of size" in str(error)  # noqa: PT017


@eviction
@pytest.mark.parametrize("new", [1, 3])
def test_a_plain_call_is_right_or_refused(model, ids, new):
    cache = evicted(model, ids, SCATTERED)
    try:
        assert_close(decode(model, ids, cache, [8 + new], start=8), oracle(model, ids, SCATTERED)[:, :new])
    except UnsupportedCacheError:
        assert view(cache).seen_tokens == 8


@eviction
def test_prompt_lookup_is_right_or_refused(llama, ids):
    prompt = torch.cat([ids[:1, :9], ids[:1, 3:9]], 1)
    try:
        cache = evicted(llama, prompt, SCATTERED)
        output, _ = generate_real_tokens(llama, prompt, 3, cache, prompt_lookup_num_tokens=2, eos_token_id=PAD)
    except UnsupportedCacheError:
        assert view(cache).seen_tokens == 8
    else:
        right = oracle(llama, output.sequences[:, :-1], SCATTERED)[:, 6:]
        assert_close(torch.stack(output.scores, 1)[..., PAD + 1 :], right[..., PAD + 1 :])


@eviction
def test_a_window_that_the_kept_tokens_would_leave(ids, device):
    model = tiny_model("mistral", device=device, window=8)
    with pytest.raises(UnsupportedCacheError, match=r"window of 8|true positions"):
        stock_forward(model, ids[:, 8:9], evicted(model, ids, SCATTERED))


@eviction
def test_a_model_that_takes_no_positions(ids, device):
    config = AutoConfig.for_model("mpt", vocab_size=128, d_model=16, n_heads=2, n_layers=3, max_seq_len=32)
    model = AutoModelForCausalLM.from_config(config).eval().to(device)
    cache = dynamic_cache([(torch.randn(2, 2, 8, 8, device=device),) * 2] * 3)
    for layer, pair in enumerate(select(view(cache), tokens=[0, 7])):
        view(cache)[layer] = pair
    with pytest.raises(UnsupportedCacheError, match="takes no position_ids"):
        stock_forward(model, ids[:, 8:9], cache)


@in_stock_code
def test_positions_and_a_mask_for_the_stored_tokens(llama, ids):
    absent_unless(hasattr(DynamicCache, "crop"), "Llama that updates its cache and rotates at any position")
    positions, mask = torch.arange(8, 12, device=ids.device)[None], torch.ones_like(ids[:, :8])
    logits, _ = stock_forward(
        llama, ids[:, 8:], evicted(llama, ids, SCATTERED), position_ids=positions, attention_mask=mask
    )
    assert_close(logits, oracle(llama, ids, SCATTERED))


@in_stock_code
def test_a_static_cache_needs_positions(llama, ids):
    need_static()
    cache = static_cache(llama.config, batch_size=2, max_tokens=16)
    stock_forward(llama, ids[:, :8], cache)
    for layer, pair in enumerate(select(view(cache), tokens=SCATTERED[0])):
        view(cache)[layer] = pair
    with pytest.raises(UnsupportedCacheError, match="true positions"):
        stock_forward(llama, ids[:, 8:9], cache)


@pytest.fixture
def shortened(cache, pairs):
    for layer, pair in enumerate(select(pairs, tokens=[0, 5])):
        view(cache)[layer] = pair
    return cache


@in_stock_code
def test_its_own_crop_counts_the_whole_sequence(shortened, pairs, device):
    absent_unless(hasattr(shortened, "crop"), "crop")
    more = random_pairs(3, name="more", device=device)
    append(shortened, more).crop(8)
    assert (shortened.get_seq_length(), view(shortened).stored_tokens(0)) == (8, 4)
    shortened.crop(-2)
    assert_layers(view(shortened), select(pairs, tokens=[0, 5]))
    with pytest.raises(ValueError, match="eviction at 6"):
        shortened.crop(5)
    shortened.crop(-6)
    assert (type(shortened), append(shortened, more).get_seq_length()) == (DynamicCache, 3)


@eviction
def test_emptying_it_behind_its_back(shortened, device):
    for name in ("key_cache", "value_cache"):
        vars(shortened).get(name, []).clear()
    for layer in vars(shortened).get("layers", ()):
        layer.crop(-2)
    assert shortened.get_seq_length() == 0
    append(shortened, random_pairs(3, name="more", device=device))
    assert (shortened.get_seq_length(), view(shortened).seen_tokens) == (3, 3)


@eviction
def test_a_tuple_cannot_hold_the_count(shortened):
    copy_it = partial(getattr(DynamicCache, "from_legacy_cache", DynamicCache), shortened)
    for convert in filter(None, [view(shortened).to_tuple, getattr(shortened, "to_legacy_cache", None), copy_it]):
        with pytest.raises(UnsupportedCacheError, match="how many tokens were evicted"):
            convert()


@eviction
def test_more_tokens_are_restored_ones_only_if_the_newest_is_still_last(llama, ids):
    whole, cache = evicted(llama, ids, [list(range(8))] * 3), evicted(llama, ids, SCATTERED)
    view(cache).key_cache, view(cache).value_cache = view(whole).key_cache, view(whole).value_cache
    assert_close(stock_forward(llama, ids[:, 8:], cache)[0], uncached_logits(llama, ids)[:, 8:])
    cache = evicted(llama, ids, SCATTERED)
    for layer, pair in enumerate(select(view(whole), tokens=[0, 1, 2, 3, 4])):
        view(cache)[layer] = pair
    with pytest.raises(UnsupportedCacheError, match=r"set view\(cache\).seen_tokens"):
        stock_forward(llama, ids[:, 8:9], cache)
