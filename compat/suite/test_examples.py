"""The example policies. Their oracles are plain loops, run on each row alone and without its padding."""

from functools import partial

import pytest
import torch

from .. import compress, view
from ..examples.snapkv import snapkv
from ..examples.streaming_llm import streaming_llm
from ..testing.eviction import evicted_logits
from ..testing.models import generate_real_tokens
from ..testing.weights import HEAD_DIM, HEADS, KV_HEADS, PAD, token_ids
from .subjects import on_subjects

BUDGET, WINDOW, SINKS, NEW_TOKENS = 8, 3, 2, 4


def plain_snapkv(step):
    tokens, group, kept = step.keys.shape[2], HEADS // KV_HEADS, []
    if not step.is_prefill or tokens <= BUDGET:
        return None
    earlier = range(tokens - WINDOW)
    for head, keys in enumerate(step.keys[0]):
        votes = sum(
            (keys[: token + 1] @ queries[token] / HEAD_DIM**0.5).softmax(0)[: len(earlier)]
            for queries in step.queries[0, head * group : (head + 1) * group]
            for token in range(tokens - WINDOW, tokens)
        ).tolist()
        ranked = sorted(earlier, key=lambda token: -sum(votes[max(token - 1, 0) : token + 2]))
        kept.append([*ranked[: BUDGET - WINDOW], *range(tokens - WINDOW, tokens)])
    return [kept]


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
