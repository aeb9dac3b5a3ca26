import pytest
import torch
from transformers import GenerationConfig, cache_utils

from .. import view
from ..testing.caches import random_pairs
from ..testing.models import stock_forward
from ..testing.oracle import assert_close, assert_layers, uncached_logits
from ..testing.reference import reference_forward
from ..testing.stock import stock_offloaded
from .needs import absent_unless

pytestmark = pytest.mark.feature("offloaded")


@pytest.fixture
def has_offloading():
    absent_unless(hasattr(cache_utils, "OffloadedCache") or hasattr(cache_utils.Cache, "offload"), "offloaded cache")


@pytest.fixture
def offloaded(has_offloading, llama, ids, device):
    if not torch.cuda.is_available() or device != "cuda":
        pytest.skip("lacking: an offloaded cache needs --device cuda")
    cache = stock_offloaded()
    stock_forward(llama, ids[:, :8], cache)
    return cache


def test_reads_are_on_the_models_device(offloaded, ids):
    assert_layers(view(offloaded), reference_forward("llama", ids[:, :8]).layers)


def test_writes_reach_the_model(offloaded, llama, ids, device):
    new = random_pairs(8, name="new", device=device)
    for layer, pair in enumerate(new):
        view(offloaded)[layer] = pair
    expected = reference_forward("llama", ids[:, 8:], past=new, start=8).logits
    assert_close(stock_forward(llama, ids[:, 8:], offloaded)[0], expected)


def test_truncate_reorder_and_reset(offloaded, llama, ids):
    kv, swapped = view(offloaded), ids.flip(0)
    kv.truncate(5)
    kv.reorder([1, 0])
    assert_close(stock_forward(llama, swapped[:, 5:], offloaded)[0], uncached_logits(llama, swapped)[:, 5:])
    kv.reset()
    assert_close(stock_forward(llama, ids, offloaded)[0], uncached_logits(llama, ids))


@pytest.mark.feature("offloaded-option")
def test_the_option_is_accepted(has_offloading):
    config = GenerationConfig(cache_implementation="offloaded")
    config.validate()
    assert config.cache_implementation == "offloaded"
