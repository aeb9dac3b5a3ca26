"""Loads a recorded checkpoint on this release, and judges it by the recorded logits."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ... import legacy as legacy_mode
from ...differential.sizes import PLAIN
from ..catalog import NotInReleaseError
from ..measuring import OTHER_RELEASES
from ..outcomes import FAIL, Kind, NoCacheError, Outcome, StoredResult, stored_result
from ..sides import ShimmedSide, StockSide
from ..subject import describe_error
from ..verdicts import CACHE_CHECKS, CHECKS, REFUSALS, attempt, refusal_reason
from .recording import PASSED
from .transfer import Record, difference, load, read_record

_REFUSALS = (*REFUSALS, legacy_mode.LegacyError)
_MADE = (*CACHE_CHECKS, OTHER_RELEASES)
_LEFT_OUT = Outcome(Kind.UNKNOWN, "--against does not run this check")


def compared(kept: Path, *, trust: bool, legacy: bool) -> dict[str, StoredResult]:
    record, passed = read_record(kept), json.loads((kept / PASSED).read_text())
    stock = _outcomes(kept, record, passed, StockSide, trust=trust)
    with _in_legacy_mode() if legacy else nullcontext():
        shimmed = _outcomes(kept, record, passed, StockSide if legacy else ShimmedSide, trust=trust)
    made = {check: _compare(stock[check], shimmed[check], legacy=legacy) for check in _MADE}
    return dict.fromkeys(CHECKS, stored_result(_LEFT_OUT, _LEFT_OUT)) | made


@contextmanager
def _in_legacy_mode() -> Iterator[None]:
    legacy_mode.enable()
    try:
        yield
    finally:
        legacy_mode.disable()


def _outcomes(
    kept: Path, record: Record, passed: list[str], side: type[StockSide], *, trust: bool
) -> dict[str, Outcome]:
    try:
        # Some checks compare with an uncached pass over tokens of their own choice. This makes that a valid oracle.
        subject = load(kept, record, trust=trust)
        found = difference(subject, record, PLAIN)
    except NotInReleaseError:
        raise
    except legacy_mode.LegacyError as error:
        return dict.fromkeys(_MADE, Outcome(Kind.REFUSED, refusal_reason(error)))
    except Exception as error:
        traceback.print_exc()
        return dict.fromkeys(_MADE, Outcome(Kind.ERROR, describe_error(error)))
    if found:
        reason = f"with no cache its logits differ from {record.release}'s, first in {found.module}"
        return dict.fromkeys(_MADE, Outcome(Kind.WRONG, reason))
    vars(subject)["right"] = record.passes[PLAIN][0]
    return {OTHER_RELEASES: Outcome(Kind.CORRECT)} | {
        name: _beside(attempt(check, side(subject), _REFUSALS), record.release, passed=name in passed)
        for name, check in CACHE_CHECKS.items()
    }


def _beside(outcome: Outcome, release: str, *, passed: bool) -> Outcome:
    if outcome.kind is Kind.WRONG and not passed:
        return outcome._replace(reason=f"{outcome.reason}, and it does not pass on {release} either", is_old=True)
    if outcome.is_bad and not passed:
        return Outcome(Kind.UNKNOWN, f"it does not pass on {release} either: {outcome.reason}")
    if passed and outcome.raised is NoCacheError:
        return Outcome(Kind.ERROR, outcome.reason)
    return outcome


def _compare(stock: Outcome, shimmed: Outcome, *, legacy: bool) -> StoredResult:
    """Legacy mode is there to fix what stock gets wrong, and must not refuse what stock gets right."""
    is_needless_refusal = legacy and stock.kind is Kind.CORRECT and shimmed.kind is Kind.REFUSED
    is_worse = shimmed.is_bad and not shimmed.is_old and (legacy or stock.kind is Kind.CORRECT)
    return stored_result(stock, shimmed, FAIL if is_worse or is_needless_refusal else None)
