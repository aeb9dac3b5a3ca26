"""Loads a recorded checkpoint on this release, and judges it by the recorded logits."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ... import legacy as legacy_mode
from ..catalog import NotInReleaseError
from ..judging import CHECKS, STATES, Cell, Outcome, attempt
from ..prompts import Prompt
from ..subject import TOLERANCE, NoEvidenceError, describe_error
from ..ways import Shimmed, Stock
from .recording import CHECKPOINT, RESULTS, loaded

_UNCACHED = ("generate uses no cache", "the model returns no cache", "the model has no generate")


def compared(kept: Path, device: str, *, trust: bool, legacy: bool) -> dict[str, Cell]:
    if not (kept / RESULTS).exists():
        raise NoEvidenceError("the release to compare with gave no result")
    results = torch.load(kept / RESULTS)

    def outcomes(way: type[Stock]) -> dict[str, Outcome]:
        return _outcomes(kept / CHECKPOINT, results, way, device, trust=trust)

    stock = outcomes(Stock)
    if legacy:
        with _in_legacy_mode():
            shimmed = outcomes(Stock)
    else:
        shimmed = outcomes(Shimmed)
    return {check: _cell(stock[check], shimmed[check], legacy=legacy) for check in CHECKS}


@contextmanager
def _in_legacy_mode() -> Iterator[None]:
    legacy_mode.enable()
    try:
        yield
    finally:
        legacy_mode.disable()


def _outcomes(checkpoint: Path, results: Any, way: type[Stock], device: str, *, trust: bool) -> dict[str, Outcome]:
    try:
        subject = loaded(checkpoint, Prompt(**results["prompt"]), device, trust=trust)
        uncached = subject.uncached(subject.prompt)
    except NotInReleaseError:
        raise
    except Exception as error:
        traceback.print_exc()
        return dict.fromkeys(CHECKS, _refusal_if_it_is(Outcome("error", describe_error(error))))
    vars(subject)["right"] = results["logits"]
    # Some checks compare with an uncached pass over tokens of their own choice. This makes that a sound oracle.
    if subject.error(uncached, subject.right) > TOLERANCE:
        return dict.fromkeys(CHECKS, Outcome("wrong", f"with no cache its logits differ from {results['release']}'s"))
    found = {check: _refusal_if_it_is(attempt(CHECKS[check], way(subject))) for check in CHECKS}
    return {check: _beside(found[check], results["kinds"][check], results["release"]) for check in CHECKS}


def _refusal_if_it_is(outcome: Outcome) -> Outcome:
    kind, _, message = outcome.reason.partition(": ")
    is_refusal = kind in ("LegacyError", "GoneImportError", "GoneAttributeError")
    return Outcome("absent", f"refused: {message}") if is_refusal else outcome


def _beside(outcome: Outcome, before: str, release: str) -> Outcome:
    if outcome.is_bad and before != "right":
        return Outcome("unknown", f"it is not right on {release} either: {outcome.reason}")
    if before == "right" and outcome.reason.startswith(_UNCACHED):
        return Outcome("error", outcome.reason)
    return outcome


def _cell(stock: Outcome, shimmed: Outcome, *, legacy: bool) -> Cell:
    """Legacy mode is there to mend what stock gets wrong, and must not refuse what stock gets right."""
    state, is_needless_refusal = STATES[shimmed.kind], stock.kind == "right" and shimmed.reason.startswith("refused")
    if shimmed.kind == "right" and stock.is_bad:
        state = "mended"
    elif (shimmed.is_bad and (legacy or stock.kind == "right")) or (legacy and is_needless_refusal):
        state = "fail"
    return STATES[stock.kind], state, stock.reason, shimmed.reason
