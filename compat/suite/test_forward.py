"""Hand-written decode loops, against one uncached forward pass."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from .. import dynamic_cache, view
from ..testing.models import forward, prefilled, stock_forward
from ..testing.oracle import assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward


@pytest.mark.feature("prefill")
def test_the_model_is_the_same_on_every_release(model, family, ids):
    assert_close(uncached_logits(model, ids), reference_forward(family, ids).logits)


@pytest.mark.feature("prefill")
def test_the_chosen_attention_is_the_one_that_runs(model, ids, request):
    called = set()

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **(kwargs or {}))

    with Recorder():
        prefilled(model, ids)
    assert ("scaled_dot_product_attention" in called) == request.node.name.endswith("-sdpa]")


@pytest.mark.feature("prefill")
def test_prefill(model, family, ids):
    logits, cache = forward(model, ids, dynamic_cache())
    assert_close(logits, uncached_logits(model, ids))
    assert_layers(view(cache), reference_forward(family, ids).layers)
    assert view(cache).seen_tokens == 12


@pytest.mark.feature("decode")
def test_decode(model, family, ids):
    expected, cache = uncached_logits(model, ids), prefilled(model, ids[:, :7])
    for position in range(7, 12):
        assert view(cache).seen_tokens == position
        logits, cache = forward(model, ids[:, position : position + 1], cache)
        assert_close(logits[:, 0], expected[:, position])
    assert_layers(view(cache), reference_forward(family, ids).layers)


@pytest.mark.feature("continuation")
def test_continuation(model, family, ids):
    cache, chunks = dynamic_cache(), []
    for chunk in ids.split([1, 4, 2, 5], dim=1):
        logits, cache = forward(model, chunk, cache)
        chunks.append(logits)
    assert_close(torch.cat(chunks, 1), uncached_logits(model, ids))
    assert_layers(view(cache), reference_forward(family, ids).layers)


@pytest.mark.feature("in-place-update")
def test_the_given_cache_is_updated(model, family, ids):
    cache = dynamic_cache()
    kv = view(cache)
    for chunk in ids.split([9, 3], dim=1):
        logits = stock_forward(model, chunk, cache)[0]
        assert len(kv) > 0, "the cache stayed empty"
    assert_close(logits, uncached_logits(model, ids)[:, 9:])
    assert_layers(kv, reference_forward(family, ids).layers)
