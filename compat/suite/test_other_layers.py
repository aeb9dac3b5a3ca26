"""Layers that hold no ordinary keys."""

import inspect

import pytest
from transformers import MistralConfig, cache_utils

from .. import UnsupportedCacheError, dynamic_cache, static_cache, view
from ..testing.caches import append, select
from ..testing.models import decode, tiny_model
from ..testing.oracle import assert_close, assert_layers, uncached_logits
from .needs import need_class

pytestmark = pytest.mark.feature("other-layers")

_MARKS = ("Linear", "Indexed", "Compressed", "Dummy")
_SIZES = {"Static": "max_cache_len", "Sliding": "sliding_window"}


@pytest.fixture
def kinds():
    need_class("LinearAttentionLayer")
    classes = {name: kind for name, kind in vars(cache_utils).items() if isinstance(kind, type)}
    return [kind for name, kind in classes.items() if name.endswith("Layer") and any(mark in name for mark in _MARKS)]


def around(kind, pairs):
    cache = cache_utils.Cache(layers=[cache_utils.DynamicLayer() for _ in pairs])
    for layer, pair in enumerate(pairs):
        cache.update(*pair, layer)
    arguments = inspect.signature(kind).parameters
    sizes = {size: 8 for word, size in _SIZES.items() if word in kind.__name__ and {size, "kwargs"} & arguments.keys()}
    other = kind(**sizes, **({"config": MistralConfig()} if "config" in arguments else {}))
    # Several kinds do have keys, as a part of their state.
    other.keys, other.values = pairs[1]
    cache.layers[1] = other
    return cache


def test_they_keep_their_index_and_are_refused(kinds, pairs):
    for kind in kinds:
        kv = view(around(kind, pairs))
        kv[2] = pairs[0]
        assert (len(kv), kv.seen_tokens) == (3, 6)
        assert_layers([kv[0], kv[2]], [pairs[0], pairs[0]])
        for use in (
            kv.__getitem__,
            kv.stored_tokens,
            kv.key_cache.__getitem__,
            lambda layer, kv=kv: kv.__setitem__(layer, pairs[1]),
        ):
            with pytest.raises(UnsupportedCacheError, match=f"layer 1 is a {kind.__name__}"):
                use(1)


def test_their_state_is_never_left_behind(kinds, pairs):
    for kind in kinds:
        kv = view(around(kind, pairs))
        if kind.__name__ == "DummyLayer":
            kv.truncate(4)
            kv.reorder([1, 0])
            assert_layers([kv[0], kv[2]], select(pairs[::2], rows=[1, 0], tokens=slice(4)))
            kv.reset()
            assert kv.seen_tokens == 0
            continue
        with pytest.raises(UnsupportedCacheError, match=kind.__name__):
            kv.truncate(4)
        twin = dynamic_cache(kv)
        kv.reorder([1, 0, 1])
        layers = [(layer.keys, layer.values) for layer in kv._storage.cache.layers]
        assert_layers(layers, select(pairs, rows=[1, 0, 1]))
        assert_layers([(layer.keys, layer.values) for layer in twin.layers], pairs)
        assert kv.attention_layers == [0, 2]


def test_a_static_layer_among_dynamic_ones_is_refused_too(pairs):
    layers = [
        need_class("LinearAttentionLayer")(),
        cache_utils.DynamicLayer(),
        cache_utils.StaticLayer(max_cache_len=8),
    ]
    cache = cache_utils.Cache(layers=layers)
    cache.update(*pairs[1], 1)
    kv = view(cache)
    for use in (lambda: kv[0], lambda: kv[2], kv.reset, lambda: kv.truncate(1), lambda: dynamic_cache(cache)):
        with pytest.raises(UnsupportedCacheError, match="not a dynamic attention layer"):
            use()
    assert (len(kv), kv.seen_tokens) == (3, 6)
    assert_layers([kv[1]], [pairs[1]])


def test_the_layer_that_is_furthest_gives_the_count(kinds, pairs):
    others = [cache_utils.StaticLayer(max_cache_len=8) for _ in range(2)]
    cache = append(cache_utils.Cache(layers=[cache_utils.DynamicLayer(), *others]), select(pairs, tokens=slice(4)))
    cache.update(*select(pairs, tokens=slice(4, 6))[1], 1)
    assert view(cache).seen_tokens == 6


def test_a_dynamic_layer_among_static_ones_is_counted(kinds, pairs):
    first, last = (cache_utils.StaticLayer(max_cache_len=8) for _ in range(2))
    kv = view(append(cache_utils.Cache(layers=[first, cache_utils.DynamicLayer(), last]), pairs))
    assert (kv.seen_tokens, kv.max_tokens) == (6, 8)
    assert_layers([kv[0], kv[2]], [pairs[0], pairs[2]])


def test_a_made_static_cache_serves_a_hybrid_model_twice(kinds, ids, device):
    model = tiny_model("lfm2", device=device)
    cache = static_cache(model.config, batch_size=2, max_tokens=20)
    for prompt in (ids, ids.flip(1)):
        assert_close(decode(model, prompt, cache, [10, 11, 12]), uncached_logits(model, prompt))
        assert (view(cache).seen_tokens, view(cache).stored_tokens(1)) == (12, 12)
        cache.reset()
