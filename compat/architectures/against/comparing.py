"""Loads a recorded checkpoint on this release, and judges it by the recorded logits."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ... import legacy as legacy_mode
from ..catalog import NotInReleaseError
from ..outcomes import FAIL, InconclusiveError, Kind, NoCacheError, Outcome, StoredResult, stored_result
from ..prompts import Prompt
from ..subject import TOLERANCE, describe_error
from ..variants import ShimmedVariant, StockVariant
from ..verdicts import CHECKS, REFUSALS, attempt, refusal_reason
from .recording import CHECKPOINT, RESULTS, loaded

_REFUSALS = (*REFUSALS, legacy_mode.LegacyError)


def compared(kept: Path, device: str, *, trust: bool, legacy: bool) -> dict[str, StoredResult]:
    if not (kept / RESULTS).exists():
        raise InconclusiveError("the release to compare with gave no result")
    results = torch.load(kept / RESULTS)

    def outcomes(variant: type[StockVariant]) -> dict[str, Outcome]:
        return _outcomes(kept / CHECKPOINT, results, variant, device, trust=trust)

    stock = outcomes(StockVariant)
    if legacy:
        with _in_legacy_mode():
            shimmed = outcomes(StockVariant)
    else:
        shimmed = outcomes(ShimmedVariant)
    return {check: _compare(stock[check], shimmed[check], legacy=legacy) for check in CHECKS}


@contextmanager
def _in_legacy_mode() -> Iterator[None]:
    legacy_mode.enable()
    try:
        yield
    finally:
        legacy_mode.disable()


def _outcomes(
    checkpoint: Path, results: Any, variant: type[StockVariant], device: str, *, trust: bool
) -> dict[str, Outcome]:
    try:
        subject = loaded(checkpoint, Prompt(**results["prompt"]), device, trust=trust)
        uncached = subject.uncached(subject.prompt)
    except NotInReleaseError:
        raise
    except legacy_mode.LegacyError as error:
        return dict.fromkeys(CHECKS, Outcome(Kind.REFUSED, refusal_reason(error)))
    except Exception as error:
        traceback.print_exc()
        return dict.fromkeys(CHECKS, Outcome(Kind.ERROR, describe_error(error)))
    vars(subject)["right"] = results["logits"]
    # Some checks compare with an uncached pass over tokens of their own choice. This makes that a valid oracle.
    if subject.error(uncached, subject.right) > TOLERANCE:
        return dict.fromkeys(
            CHECKS, Outcome(Kind.WRONG, f"with no cache its logits differ from {results['release']}'s")
        )
    found = {check: attempt(CHECKS[check], variant(subject), _REFUSALS) for check in CHECKS}
    return {check: _beside(found[check], results["release"], passed=check in results["passed"]) for check in CHECKS}


def _beside(outcome: Outcome, release: str, *, passed: bool) -> Outcome:
    if outcome.is_bad and not passed:
        return Outcome(Kind.UNKNOWN, f"it does not pass on {release} either: {outcome.reason}")
    if passed and outcome.raised is NoCacheError:
        return Outcome(Kind.ERROR, outcome.reason)
    return outcome


def _compare(stock: Outcome, shimmed: Outcome, *, legacy: bool) -> StoredResult:
    """Legacy mode is there to fix what stock gets wrong, and must not refuse what stock gets right."""
    is_needless_refusal = legacy and stock.kind is Kind.CORRECT and shimmed.kind is Kind.REFUSED
    is_worse = shimmed.is_bad and (legacy or stock.kind is Kind.CORRECT)
    return stored_result(stock, shimmed, FAIL if is_worse or is_needless_refusal else None)
