"""`forward` on a model whose images take fewer positions than tokens. test_models.py runs this in a release."""

import pytest
import torch

from kvcompat import UnsupportedCacheError, cache_for, cache_keyword, forward, view
from kvcompat.architectures.catalog import of_type
from kvcompat.architectures.subject import tiny_subject
from kvcompat.testing.oracle import assert_close


@pytest.fixture(scope="module")
def subject():
    with torch.no_grad():
        yield tiny_subject(of_type("qwen2_vl"), "cpu")


def filled(subject, end):
    cache, ids = cache_for(subject.model), subject.prompt.ids[:, :end]
    forward(subject.model, cache, ids, **subject.prompt.beside(ids))
    return cache


def test_each_cache_remembers_its_own_images(subject):
    ids, end = subject.prompt.ids, subject.prompt.lead + 4
    with_image, text_only = filled(subject, end), cache_for(subject.model)
    forward(subject.model, text_only, ids[:, end:-1])
    assert_close(forward(subject.model, with_image, ids[:, end:]).logits, subject.right[:, end:])
    right = subject.uncached(subject.prompt, ids[:, end:])[:, -1:]
    assert_close(forward(subject.model, text_only, ids[:, -1:]).logits, right)


def test_rolling_back_stops_at_an_image(subject):
    ids, lead = subject.prompt.ids, subject.prompt.lead
    view(cache := filled(subject, lead + 4)).truncate(lead + 1)
    assert_close(forward(subject.model, cache, ids[:, lead + 1 :]).logits, subject.right[:, lead + 1 :])
    view(cache).truncate(1)
    with pytest.raises(UnsupportedCacheError, match="pass position_ids"):
        forward(subject.model, cache, ids[:, lead:])


def test_a_cache_that_the_model_filled_needs_positions(subject):
    model, ids = subject.model, subject.prompt.ids
    cache = cache_for(model)
    model(ids[:, :-1], **subject.prompt.beside(ids[:, :-1]), **{cache_keyword(model): cache})
    with pytest.raises(UnsupportedCacheError, match="pass position_ids"):
        forward(model, cache, ids[:, -1:])


@torch.no_grad()
def test_a_hybrid_model_places_its_image_itself():
    subject = tiny_subject(of_type("qwen3_5"), "cpu")
    end = subject.prompt.lead + 4
    logits = forward(subject.model, filled(subject, end), subject.prompt.ids[:, end : end + 1]).logits
    assert_close(logits, subject.right[:, end : end + 1])
