"""`generate`, and left-padded batches, against uncached forward passes on each row alone."""

import pytest
import torch

from .. import dynamic_cache, view
from ..testing.models import forward, generate, prefilled
from ..testing.oracle import assert_close, assert_greedy, assert_layers, uncached_beam_search, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import PAD

NEW_TOKENS, BEAMS, PADDING = 5, 3, 4


@pytest.fixture(params=["own-cache", "given-cache"])
def cache_option(request):
    return {"past_key_values": dynamic_cache()} if request.param == "given-cache" else {}


@pytest.fixture
def padded(ids):
    batch = ids.clone()
    batch[1, :PADDING] = PAD
    return batch


def check_greedy(model, batch, **options):
    output = generate(model, batch, NEW_TOKENS, attention_mask=(batch != PAD).long(), **options)
    assert output.sequences.shape == (len(batch), batch.shape[1] + NEW_TOKENS)
    scores = torch.stack(output.scores, 1)
    for row, prompt in enumerate(batch):
        assert_greedy(model, prompt[prompt != PAD], output.sequences[row, -NEW_TOKENS:], scores[row])
    return output


def check_beams(model, batch, **options):
    search = {"num_beams": BEAMS, "num_return_sequences": BEAMS, "length_penalty": 0.0}
    output = generate(model, batch, NEW_TOKENS, attention_mask=(batch != PAD).long(), **search, **options)
    for row, prompt in enumerate(batch):
        tokens, totals = uncached_beam_search(model, prompt[prompt != PAD], NEW_TOKENS, BEAMS)
        beams = slice(row * BEAMS, (row + 1) * BEAMS)
        assert_close(output.sequences_scores[beams], totals, "beam scores")
        assert_close(output.sequences[beams, batch.shape[1] :], tokens, "tokens")


@pytest.mark.feature("greedy")
def test_greedy(model, family, ids, cache_option):
    output = check_greedy(model, ids, **cache_option)
    # The last token has been chosen but not processed.
    assert_layers(view(output.past_key_values), reference_forward(family, output.sequences[:, :-1]).layers)


@pytest.mark.feature("greedy")
def test_greedy_from_a_cached_prefix(model, ids):
    cache = prefilled(model, ids[:, :7])
    check_greedy(model, ids, past_key_values=cache)


@pytest.mark.feature("beam")
def test_beam_search(model, ids, cache_option):
    check_beams(model, ids, **cache_option)


@pytest.mark.feature("left-padding")
def test_padded_greedy(model, padded, cache_option):
    check_greedy(model, padded, **cache_option)


@pytest.mark.feature("left-padding")
def test_padded_beam_search(model, padded):
    check_beams(model, padded)


@pytest.mark.feature("left-padding")
def test_padded_decode_loop(model, padded):
    mask = (padded != PAD).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache, chunks = dynamic_cache(), []
    for start, stop in [(0, 7), (7, 8), (8, 11), (11, 12)]:
        inputs = {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
        logits, cache = forward(model, padded[:, start:stop], cache, **inputs)
        chunks.append(logits)
    logits = torch.cat(chunks, 1)
    assert_close(logits[:1], uncached_logits(model, padded[:1]))
    assert_close(logits[1:, PADDING:], uncached_logits(model, padded[1:, PADDING:]))
    assert view(cache).seen_tokens == 12
