import pickle

import pytest

from .. import UnsupportedCacheError, dynamic_cache, view
from ..testing.caches import random_pairs
from ..testing.models import cache_keyword, tiny_whisper
from ..testing.oracle import assert_close, assert_layers
from ..testing.weights import HEADS, seeded
from .needs import need_class

pytestmark = pytest.mark.feature("encoder-decoder")


@pytest.fixture(scope="module")
def decoder(device):
    need_class("EncoderDecoderCache")
    return tiny_whisper(device=device).decoder


@pytest.fixture
def heard(device):
    return seeded("encoder", 2, 5, 32).to(device)


def run(decoder, ids, heard, cache=None):
    inputs = {"use_cache": False} if cache is None else {"use_cache": True, cache_keyword(decoder): cache}
    return decoder(input_ids=ids, encoder_hidden_states=heard, **inputs).last_hidden_state


def cross_pairs(decoder, heard):
    attentions = [layer.encoder_attn for layer in decoder.layers]
    return [
        tuple(project(heard).unflatten(2, (HEADS, -1)).transpose(1, 2) for project in (found.k_proj, found.v_proj))
        for found in attentions
    ]


@pytest.fixture
def cache(decoder, ids, heard):
    cache = need_class("EncoderDecoderCache")(dynamic_cache(), dynamic_cache())
    run(decoder, ids[:, :8], heard, cache)
    return cache


def test_both_halves(cache, decoder, ids, heard):
    kv = view(cache)
    assert (len(kv), kv.seen_tokens, kv.self_attention.stored_tokens(0), kv.cross_attention.stored_tokens(0)) == (
        3,
        8,
        8,
        5,
    )
    assert_layers(kv.cross_attention, cross_pairs(decoder, heard))
    first = decoder.layers[0]
    inputs = first.self_attn_layer_norm(decoder.embed_tokens(ids[:, :8]) + decoder.embed_positions.weight[:8])
    assert_close(kv[0][1], first.self_attn.v_proj(inputs).unflatten(2, (HEADS, -1)).transpose(1, 2), "values")
    assert_layers(pickle.loads(pickle.dumps(kv)).cross_attention, list(kv.cross_attention))
    twin = dynamic_cache(cache)
    kv.reset()
    assert_close(run(decoder, ids[:, 8:], heard, twin), run(decoder, ids, heard)[:, 8:])


def test_truncate_leaves_the_encoder_half(cache, decoder, ids, heard):
    view(cache).truncate(3)
    assert_close(run(decoder, ids[:, 3:], heard, cache), run(decoder, ids, heard)[:, 3:])


def test_reorder_moves_both_halves(cache, decoder, ids, heard):
    rows = [1, 0, 1]
    view(cache).reorder(rows)
    assert_close(run(decoder, ids[rows, 8:], heard[rows], cache), run(decoder, ids[rows], heard[rows])[:, 8:])


def test_after_a_reset_the_new_encoder_output_is_used(cache, decoder, ids, heard):
    view(cache).reset()
    assert_close(run(decoder, ids[:1], -heard[:1], cache), run(decoder, ids[:1], -heard[:1]))


def test_what_is_written_to_the_encoder_half_is_used(cache, decoder, ids, heard):
    kv = view(cache)
    kv.reset()
    for layer, pair in enumerate(cross_pairs(decoder, -heard)):
        kv.cross_attention[layer] = pair
    assert_close(run(decoder, ids, heard, cache), run(decoder, ids, -heard))


@pytest.mark.feature("legacy-tuples")
def test_a_legacy_tuple_of_four(pairs, device):
    cross = random_pairs(3, name="cross", device=device)
    kv = view(tuple((*own, *other) for own, other in zip(pairs, cross, strict=True)))
    assert_layers(kv, pairs)
    assert_layers(kv.cross_attention, cross)
    with pytest.raises(UnsupportedCacheError, match="read-only"):
        kv.reset()
