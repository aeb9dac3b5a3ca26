"""`generate`, and left-padded batches, against uncached forward passes on each row alone."""

import itertools

import pytest
import torch

from .. import dynamic_cache, view
from ..testing.models import forward, generate, prefilled
from ..testing.oracle import (
    assert_beams,
    assert_close,
    assert_generated,
    assert_greedy,
    assert_layers,
    beam_options,
    uncached_logits,
)
from ..testing.reference import reference_forward
from ..testing.weights import PAD

NEW_TOKENS, BEAMS, PADDING = 5, 3, 4


@pytest.fixture(params=["own-cache", "given-cache"])
def given(request):
    return dynamic_cache() if request.param == "given-cache" else None


def check_greedy(model, batch, cache=None):
    output, cache = generate(model, batch, NEW_TOKENS, cache)
    assert output.sequences.shape == (len(batch), batch.shape[1] + NEW_TOKENS)
    assert_generated(model, batch, output)
    return output.sequences, cache


def check_beams(model, batch, cache=None):
    output, _ = generate(model, batch, NEW_TOKENS, cache, **beam_options(BEAMS))
    assert output.sequences.shape == (len(batch) * BEAMS, batch.shape[1] + NEW_TOKENS)
    assert_beams(model, batch, output, BEAMS)


@pytest.mark.feature("greedy")
def test_greedy(model, family, ids, given):
    sequences, cache = check_greedy(model, ids, given)
    # The last token has been chosen but not processed.
    assert_layers(view(cache), reference_forward(family, sequences[:, :-1]).layers)


@pytest.mark.feature("in-place-update")
def test_generate_fills_the_given_cache(model, family, ids):
    cache = dynamic_cache()
    sequences = generate(model, ids, 2, cache)[0].sequences
    assert len(view(cache)) > 0, "the cache stayed empty"
    assert_layers(view(cache), reference_forward(family, sequences[:, :-1]).layers)


@pytest.mark.feature("generate-from-prefix")
def test_greedy_from_a_cached_prefix(model, ids):
    # A prefix unlike the prompt's shows that the cache is used, and not quietly recomputed.
    swapped = torch.cat([ids.flip(0)[:, :7], ids[:, 7:]], 1)
    output, _ = generate(model, ids, NEW_TOKENS, prefilled(model, swapped[:, :7]))
    for row, prompt in enumerate(swapped):
        assert_greedy(model, prompt, output.sequences[row, 12:], torch.stack(output.scores, 1)[row])


@pytest.mark.feature("beam")
def test_beam_search(model, ids, given):
    check_beams(model, ids, given)


@pytest.mark.feature("left-padding")
def test_padded_greedy(model, padded, given):
    check_greedy(model, padded, given)


@pytest.mark.feature("left-padding")
def test_padded_beam_search(model, padded):
    check_beams(model, padded)


def check_padded_loop(model, padded, ends):
    mask = (padded != PAD).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache, chunks = dynamic_cache(), []
    for start, stop in itertools.pairwise([0, *ends]):
        inputs = {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
        logits, cache = forward(model, padded[:, start:stop], cache, **inputs)
        chunks.append(logits)
    logits = torch.cat(chunks, 1)
    assert_close(logits[:1], uncached_logits(model, padded[:1]))
    assert_close(logits[1:, PADDING:], uncached_logits(model, padded[1:, PADDING:]))
    assert view(cache).seen_tokens == 12


@pytest.mark.feature("left-padding")
def test_padded_decode_loop(model, padded):
    check_padded_loop(model, padded, [9, 10, 11, 12])


@pytest.mark.feature("padded-continuation")
@pytest.mark.parametrize("ends", [[9, 12], [6, 12]], ids=["shorter-than-padding", "longer-than-padding"])
def test_padded_continuation(model, padded, ends):
    check_padded_loop(model, padded, ends)
