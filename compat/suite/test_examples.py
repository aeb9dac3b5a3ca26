"""The example policies. Their oracles are plain loops, run on each row alone and without its padding."""

from functools import partial

import pytest
import torch

from .. import compress, replace_attention, view
from ..examples.adakv import adakv
from ..examples.block_sparse import block_sparse
from ..examples.h2o import h2o
from ..examples.snapkv import snapkv
from ..examples.streaming_llm import streaming_llm
from ..testing.eviction import evicted_logits
from ..testing.models import generate_real_tokens
from ..testing.oracle import beam_options
from ..testing.reference import reference_forward
from ..testing.weights import HEAD_DIM, HEADS, KV_HEADS, LAYERS, PAD, token_ids
from .subjects import on_subjects

BUDGET, WINDOW, SINKS, NEW_TOKENS = 8, 3, 2, 4
GROUP = HEADS // KV_HEADS


def pooled_votes(step, head):
    tokens, keys = step.keys.shape[2], step.keys[0, head]
    votes = sum(
        (keys[: token + 1] @ queries[token] / HEAD_DIM**0.5).softmax(0)[: tokens - WINDOW]
        for queries in step.queries[0, head * GROUP : (head + 1) * GROUP]
        for token in range(tokens - WINDOW, tokens)
    ).tolist()
    return [sum(votes[max(token - 1, 0) : token + 2]) for token in range(tokens - WINDOW)]


def plain_snapkv(step):
    tokens, kept = step.keys.shape[2], []
    if not step.is_prefill or tokens <= BUDGET:
        return None
    for head in range(KV_HEADS):
        votes = pooled_votes(step, head)
        ranked = sorted(range(len(votes)), key=lambda token: -votes[token])
        kept.append([*ranked[: BUDGET - WINDOW], *range(tokens - WINDOW, tokens)])
    return [kept]


def plain_adakv(step):
    tokens = step.keys.shape[2]
    if not step.is_prefill or tokens <= BUDGET:
        return None
    kept, others = set(), []
    for head in range(KV_HEADS):
        ranked = sorted(((vote, head, token) for token, vote in enumerate(pooled_votes(step, head))), reverse=True)
        kept |= {(head, token) for token in range(tokens - WINDOW, tokens)}
        kept |= {(head, token) for _, _, token in ranked[: BUDGET // 2 - WINDOW]}
        others += ranked[BUDGET // 2 - WINDOW :]
    kept |= {(head, token) for _, head, token in sorted(others, reverse=True)[: KV_HEADS * BUDGET - len(kept)]}
    return [[[(head, token) in kept for token in range(tokens)] for head in range(KV_HEADS)]]


def plain_h2o():
    """It keeps its totals in lists of its own, which serve one row."""
    totals = {}

    def policy(step):
        tokens, new, kept = step.keys.shape[2], step.queries.shape[2], []
        for head, keys in enumerate(step.keys[0]):
            found = ([] if step.is_prefill else totals[step.layer, head]) + [0.0] * new
            for queries in step.queries[0, head * GROUP : (head + 1) * GROUP]:
                for last, query in enumerate(queries, tokens - new):
                    for token, weight in enumerate((keys[: last + 1] @ query / HEAD_DIM**0.5).softmax(0).tolist()):
                        found[token] += weight
            ranked = sorted(range(tokens - WINDOW), key=lambda token: -found[token])
            kept.append([*sorted(ranked[: BUDGET - WINDOW]), *range(tokens - WINDOW, tokens)])
            totals[step.layer, head] = [found[token] for token in kept[-1]]
        return [kept]

    return policy


def plain_streaming_llm(step):
    tokens = step.keys.shape[2]
    return None if tokens <= BUDGET else [*range(SINKS), *range(tokens - BUDGET + SINKS, tokens)]


def check_example(subject, policy, plain_policy, device):
    # One row is unpadded, one is padded, and one is shorter than the budget.
    prompts, lengths = token_ids(3, 16, name="examples", device=device), [16, 13, 6]
    for row, length in enumerate(lengths):
        prompts[row, :-length] = PAD
    with compress(subject.model, policy):
        output, cache = generate_real_tokens(subject.model, prompts, NEW_TOKENS)
    for row, length in enumerate(lengths):
        alone = output.sequences[row, -length - NEW_TOKENS :][None]
        oracle = subject.oracle if length > BUDGET else partial(evicted_logits, subject.family)
        expected = oracle(alone, range(length, length + NEW_TOKENS), plain_policy)[0, length - 1 :]
        subject.assert_close(torch.stack(output.scores, 1)[row, :, PAD + 1 :], expected[:, PAD + 1 :])
    return [view(cache).stored_tokens(layer) for layer in range(3)]


class TestSnapKV:
    pytestmark = pytest.mark.feature("snapkv")

    @on_subjects()
    def test_generate(self, subject, device):
        stored = check_example(subject, snapkv(BUDGET, WINDOW, pooling=3), plain_snapkv, device)
        assert stored == [BUDGET + NEW_TOKENS - 1] * 3


class TestStreamingLLM:
    pytestmark = pytest.mark.feature("streaming-llm")

    @on_subjects()
    def test_generate(self, subject, device):
        assert check_example(subject, streaming_llm(BUDGET - SINKS, SINKS), plain_streaming_llm, device) == [BUDGET] * 3


class TestH2O:
    pytestmark = pytest.mark.feature("h2o")

    @on_subjects(["llama", "qwen2"])
    def test_generate(self, subject, device):
        assert check_example(subject, h2o(BUDGET - WINDOW, WINDOW), plain_h2o(), device) == [BUDGET] * 3

    @on_subjects(["llama", "mistral"])
    def test_each_beam_scores_as_its_tokens_do_alone(self, subject, ids):
        """The prompt is shorter than the budget, so the totals have to follow the beams before any eviction too."""
        prompt, end = 6, 16
        with compress(subject.model, h2o(BUDGET - WINDOW, WINDOW)):
            output, _ = generate_real_tokens(subject.model, ids[:1, :prompt], end - prompt, **beam_options(3))
        assert output.beam_indices[:, 1 : end - prompt].diff().any()
        for beam, score in zip(output.sequences, output.sequences_scores, strict=True):
            logits = subject.oracle(beam[None], range(prompt, end), plain_h2o())[0, prompt - 1 :]
            subject.assert_close(score, logits.log_softmax(-1).gather(1, beam[prompt:, None]).sum(), "beam score")


class TestAdaKV:
    pytestmark = pytest.mark.feature("adakv")

    @on_subjects(["llama", "mistral"])
    def test_generate(self, subject, device):
        stored = check_example(subject, adakv(BUDGET, WINDOW, pooling=3, floor=0.5), plain_adakv, device)
        assert BUDGET + NEW_TOKENS - 1 < max(stored) < 16


def plain_block_sparse(family, ids, prompt):
    """A layer's choice depends only on the layers before it, so they are settled in turn."""
    total = ids.shape[1]
    hidden = [ids.new_zeros(1, HEADS, total, total, dtype=torch.bool) for _ in range(LAYERS)]
    blocks = [slice(first, min(first + 3, prompt)) for first in range(0, prompt, 3)]
    for layer in range(LAYERS):
        trace = reference_forward(family, ids, hidden_keys=hidden)
        for head in range(HEADS):
            queries, keys = trace.queries[layer][0, head], trace.layers[layer][0][0, head // GROUP]
            for index, own in enumerate(blocks):
                ranked = sorted(blocks[:index], key=lambda other: -queries[own].mean(0) @ keys[other].mean(0))
                for other in ranked[1:]:
                    hidden[layer][0, head, own, other] = True
    return reference_forward(family, ids, hidden_keys=hidden).logits


class TestBlockSparse:
    pytestmark = pytest.mark.feature("replace-attention")

    @on_subjects(["llama", "qwen2"])
    def test_generate(self, subject, padded):
        with replace_attention(subject.model, block_sparse(block=3, blocks=2)):
            output, _ = generate_real_tokens(subject.model, padded, 3)
        if subject.flash_calls == []:  # Up to 4.47 torch's sdpa computes the steps that are left to the model.
            subject.flash_calls = None
        for row, sequence in enumerate(output.sequences):
            alone = sequence[sequence != PAD][None]
            expected = plain_block_sparse(subject.family, alone, alone.shape[1] - 3)[0, -4:-1]
            subject.assert_close(torch.stack(output.scores, 1)[row, :, PAD + 1 :], expected[:, PAD + 1 :])
            assert (expected - reference_forward(subject.family, alone).logits[0, -4:-1]).abs().max() > 0.1
