"""A tiny model under one kind of attention, with the tolerance that suits it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch
from torch import Tensor

from ..testing.eviction import evicted_logits
from ..testing.families import TAKING_HOOKS
from ..testing.models import FLASH, tiny_model
from ..testing.oracle import HALF_TOLERANCE, TOLERANCE, assert_close
from ..testing.weights import PAD
from .needs import need_family

FLASH_NAME = "flash"
FAMILIES = TAKING_HOOKS

# A built model is not changed by any test that shares it.
shared_model = functools.cache(tiny_model)


def on_subjects(families: Sequence[str] = FAMILIES, attentions: Sequence[str] = ("eager", "sdpa", FLASH_NAME)) -> Any:
    """Run a test of the hooks on each model. Under FlashAttention-2 it counts for a row of its own."""
    flash = [pytest.mark.feature("hooks-flash"), pytest.mark.launches_flash]
    names = [
        pytest.param(f"{family}-{attention}", marks=flash if attention == FLASH_NAME else ())
        for family in families
        for attention in attentions
    ]
    return pytest.mark.parametrize("subject", names, indirect=True)


class Subject:
    def __init__(self, family: str, attention: str, device: str, flash_calls: list[str] | None) -> None:
        need_family(family)
        self.family, self.flash_calls = family, flash_calls
        self.model = shared_model(family, FLASH if attention == FLASH_NAME else attention, device=device)
        self.tolerance = TOLERANCE if flash_calls is None else HALF_TOLERANCE
        if flash_calls:
            flash_calls.clear()

    def assert_close(self, actual: Tensor, expected: Tensor, what: str = "logits") -> None:
        assert_close(actual.float(), expected, what, self.tolerance)
        if self.flash_calls is not None and not self.flash_calls:
            raise AssertionError("the FlashAttention-2 kernel was never called")

    def oracle(self, ids: Tensor, ends: Sequence[int], policy: Callable[[Any], Any]) -> Tensor:
        """Return the right logits, having checked that a cache which evicted nothing would not give them."""
        logits = evicted_logits(self.family, ids, ends, policy)
        dense = evicted_logits(self.family, ids, ends[-1:], keep_all)
        if policy is not keep_all and (logits - dense)[ids[:, : ends[-1]] != PAD].abs().max() < 10 * HALF_TOLERANCE:
            raise AssertionError("this eviction changes too little to tell right from wrong")
        return logits

    def assert_generated(self, output: Any, policy: Callable[[Any], Any], earlier: Sequence[int] = ()) -> None:
        """Check the scores of a greedy or beam `generate`. `earlier` has the ends of the cache's earlier steps."""
        total = output.sequences.shape[1]
        start = total - len(output.scores)
        expected = self.oracle(output.sequences, [*earlier, *range(start, total)], policy)[:, start - 1 :]
        if getattr(output, "sequences_scores", None) is None:
            self.assert_close(torch.stack(output.scores, 1)[..., PAD + 1 :], expected[..., PAD + 1 :])
        else:
            totals = expected.log_softmax(-1).gather(2, output.sequences[:, start:, None]).sum((1, 2))
            self.assert_close(output.sequences_scores, totals, "beam scores")


def keep_all(step: Any) -> None:
    return None
