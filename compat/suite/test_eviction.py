import pytest
import torch

from .. import view
from ..testing.caches import append, random_pairs, seen_by_attention, select
from ..testing.models import forward, prefilled
from ..testing.oracle import TOLERANCE, assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward

KEPT = [0, 1, 4, 5]


def evict(cache, tokens=KEPT):
    kv = view(cache)
    for layer, pair in enumerate(select(kv, tokens=tokens)):
        kv[layer] = pair
    return kv


@pytest.mark.feature("eviction")
def test_seen_tokens_stays_and_goes_on(cache, pairs, device):
    evict(cache)
    assert (view(cache).seen_tokens, view(cache).stored_tokens(0)) == (6, 4)
    assert_layers(seen_by_attention(cache, pairs), select(pairs, tokens=KEPT))
    append(cache, random_pairs(3, name="more", device=device))
    assert (view(cache).seen_tokens, view(cache).stored_tokens(0)) == (9, 7)
    evict(cache, [6])
    assert (view(cache).seen_tokens, view(cache).stored_tokens(0)) == (9, 1)


@pytest.mark.feature("eviction")
def test_through_the_lists_with_a_length_for_each_layer(cache, device):
    kv = view(cache)
    for layer, length in enumerate([2, 0, 5]):
        kv.key_cache[layer] = kv.key_cache[layer][:, :, :length]
        kv.value_cache[layer] = kv.value_cache[layer][:, :, :length]
    append(cache, random_pairs(1, name="more", device=device))
    assert [kv.stored_tokens(layer) for layer in range(3)] == [3, 1, 6]
    assert kv.seen_tokens == 7


@pytest.mark.feature("eviction")
def test_setting_seen_tokens(cache, device):
    kv = view(cache)
    kv.seen_tokens = 20
    append(cache, random_pairs(1, name="more", device=device))
    assert (kv.seen_tokens, kv.stored_tokens(0)) == (21, 7)
    with pytest.raises(ValueError, match="7 tokens are stored"):
        kv.seen_tokens = 6
    kv.seen_tokens = 7
    assert kv.seen_tokens == 7


@pytest.mark.feature("eviction")
def test_rolling_back_stops_at_the_eviction(cache, pairs, device):
    kv = evict(cache)
    append(cache, random_pairs(2, name="more", device=device))
    with pytest.raises(ValueError, match="eviction at 6"):
        kv.truncate(5)
    assert kv.seen_tokens == 8
    kv.truncate(6)
    assert kv.seen_tokens == 6
    assert_layers(kv, select(pairs, tokens=KEPT))


@pytest.mark.feature("decode-after-eviction")
def test_decoding_after_an_eviction(model, family, ids):
    kept = [0, 1, 6, 7]
    cache = prefilled(model, ids[:, :8])
    evict(cache, kept)
    past = select(reference_forward(family, ids[:, :8]).layers, tokens=kept)
    expected = reference_forward(family, ids[:, 8:], past=past, start=8).logits
    assert (expected - uncached_logits(model, ids)[:, 8:]).abs().max() > 100 * TOLERANCE
    chunks = []
    for chunk in ids[:, 8:].split([1, 2, 1], dim=1):
        positions = view(cache).seen_tokens + torch.arange(chunk.shape[1], device=ids.device)
        logits, cache = forward(model, chunk, cache, position_ids=positions[None])
        chunks.append(logits)
    assert_close(torch.cat(chunks, 1), expected)
