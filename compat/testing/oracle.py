"""Right answers that involve no cache, and comparisons with them."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .reference import Pair
from .weights import PAD

# Logits are of order 1. Rounding moves them by about 1e-5, and one wrong cached token by over 1e-2.
TOLERANCE = 2e-4
HALF_TOLERANCE = 0.05  # For float16, whose rounding moves them by about 0.01.


def uncached_logits(model: Any, ids: Tensor) -> Tensor:
    # generate(use_cache=False) would not do: it gives wrong tokens on 4.39.
    return model(input_ids=ids, use_cache=False).logits


def uncached_beam_search(model: Any, prompt: Tensor, tokens: int, beams: int) -> tuple[Tensor, Tensor]:
    """Return the best continuations of one unpadded prompt, and their total log-probabilities."""
    sequences, totals = prompt[None], torch.zeros(1, device=prompt.device)
    for _ in range(tokens):
        candidates = totals[:, None] + uncached_logits(model, sequences)[:, -1].log_softmax(-1)
        totals, chosen = candidates.flatten().topk(beams)
        parents, new = chosen // candidates.shape[1], chosen % candidates.shape[1]
        sequences = torch.cat([sequences[parents], new[:, None]], 1)
    return sequences[:, len(prompt) :], totals


def assert_close(actual: Tensor, expected: Tensor, what: str = "logits", tolerance: float = TOLERANCE) -> None:
    torch.testing.assert_close(
        actual, expected, atol=tolerance, rtol=0, msg=lambda details: f"{what} differ from the oracle: {details}"
    )


def assert_layers(actual: Iterable[Pair], expected: Sequence[Pair]) -> None:
    layers = list(actual)
    if len(layers) != len(expected):
        raise AssertionError(f"the cache has {len(layers)} layers instead of {len(expected)}")
    for index, (pair, right) in enumerate(zip(layers, expected, strict=True)):
        assert_close(pair[0], right[0], f"the keys of layer {index}")
        assert_close(pair[1], right[1], f"the values of layer {index}")


def assert_greedy(model: Any, prompt: Tensor, new_tokens: Tensor, scores: Tensor) -> None:
    """Check one row of `generate`, whose prompt is given without padding."""
    expected = uncached_logits(model, torch.cat([prompt, new_tokens])[None])[0, len(prompt) - 1 : -1]
    assert_close(scores, expected)
    assert_close(new_tokens, expected.argmax(-1), "tokens")


def assert_generated(model: Any, prompts: Tensor, output: Any) -> None:
    """Check every row of a greedy `generate` on left-padded prompts."""
    scores = torch.stack(output.scores, 1)
    for row, prompt in enumerate(prompts):
        assert_greedy(model, prompt[prompt != PAD], output.sequences[row, len(prompt) :], scores[row])


def assert_beams(model: Any, prompts: Tensor, output: Any, beams: int) -> None:
    """Check a beam search that returned every beam, with no length penalty."""
    new_tokens = output.sequences[:, prompts.shape[1] :]
    for row, prompt in enumerate(prompts):
        tokens, totals = uncached_beam_search(model, prompt[prompt != PAD], new_tokens.shape[1], beams)
        own = slice(row * beams, (row + 1) * beams)
        assert_close(output.sequences_scores[own], totals, "beam scores")
        assert_close(new_tokens[own], tokens, "tokens")


def beam_options(beams: int) -> dict[str, float]:
    return {"num_beams": beams, "num_return_sequences": beams, "length_penalty": 0.0}
