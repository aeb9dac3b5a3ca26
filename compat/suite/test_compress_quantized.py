import pytest
import torch

from .. import UnsupportedCacheError, compress, quantized_cache, view
from ..testing.models import generate_real_tokens
from ..testing.oracle import beam_options
from ..testing.rounding import logit_tolerance
from ..testing.stock import stock_quantized
from .needs import need_backend
from .policies import at_every_step, scattered
from .subjects import on_subjects

pytestmark = pytest.mark.feature("compress-quantized")


@pytest.fixture
def cache(subject):
    subject.tolerance = logit_tolerance(8)
    need_backend("hqq")
    return quantized_cache(subject.model.config, bits=8, group_size=16, residual_length=2)


@on_subjects(attentions=["eager", "sdpa"])
def test_generate_twice_on_a_padded_batch(subject, cache, padded):
    with compress(subject.model, scattered):
        first, _ = generate_real_tokens(subject.model, padded, 3, cache)
        second, _ = generate_real_tokens(subject.model, torch.cat([first.sequences, padded[:, -1:]], 1), 2, cache)
    subject.assert_generated(second, scattered, earlier=[12, 13, 14])
    assert [view(cache).seen_tokens, *map(view(cache).stored_tokens, range(3))] == [17, 11, 10, 9]


@on_subjects(["llama"], ["sdpa"])
def test_beams_evicting_at_every_step(subject, cache, padded):
    with compress(subject.model, at_every_step):
        output, _ = generate_real_tokens(subject.model, padded, 3, cache, **beam_options(3))
    subject.assert_generated(output, at_every_step)


@on_subjects(["llama"], ["eager", "sdpa"])
def test_a_stock_cache(subject, cache, padded, device):
    stock = stock_quantized(subject.model.config, "hqq", 8, device)
    with compress(subject.model, scattered):
        output, _ = generate_real_tokens(subject.model, padded, 6, stock)
    subject.assert_generated(output, scattered)


@on_subjects(["llama"], ["sdpa"])
def test_beams_on_a_stock_cache_are_right_or_refused(subject, cache, ids, device):
    stock = stock_quantized(subject.model.config, "hqq", 8, device)
    try:
        with compress(subject.model, at_every_step):
            output, _ = generate_real_tokens(subject.model, ids, 4, stock, **beam_options(3))
    except UnsupportedCacheError as error:
        assert "beam search would mix up its rows" in str(error)  # noqa: PT017
    else:
        subject.assert_generated(output, at_every_step)
