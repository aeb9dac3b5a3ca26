"""Measures one model on this release: its checks, those of its variants, and a fingerprint of the logits of each."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..differential.sizes import COMPARED_INPUTS, NUMBERS_FOR_AN_INPUT
from .batches import logits_of
from .loading import logits_as_loaded
from .outcomes import AbsentError, BrokenModelError, InconclusiveError, Kind, Outcome, StoredResult, stored_result
from .routing import with_routing
from .subject import Subject, describe_error, run_controls
from .variants import variants_of, varied
from .verdicts import CHECKS, check_model, check_stock

OTHER_RELEASES = "other-releases"

_KINDS = {AbsentError: Kind.ABSENT, BrokenModelError: Kind.WRONG, InconclusiveError: Kind.UNKNOWN}
_NOT_COMPARED = Outcome(Kind.UNKNOWN, "no other release was compared with it")


def measure(subject: Subject, *, with_variants: bool) -> dict[str, Any]:
    """A variant's checks are named as in `window[sliding_window=on]`, and the defaults are the variant ""."""
    results = {OTHER_RELEASES: _on_both_sides(_NOT_COMPARED)}
    fingerprints: dict[str, list[float]] = {"": []}
    try:
        logits_as_loaded(subject)
        fingerprints[""] = _fingerprint(logits_as_loaded(with_routing(subject), "eager"))
        run_controls(subject)
    except (AbsentError, BrokenModelError, InconclusiveError) as problem:
        outcome = Outcome(_KINDS[type(problem)], str(problem))
        if not fingerprints[""]:
            results[OTHER_RELEASES] = _on_both_sides(Outcome(Kind.UNKNOWN, "it cannot be loaded"))
        return {"results": dict.fromkeys(CHECKS, _on_both_sides(outcome)) | results, "fingerprints": fingerprints}
    for variant in variants_of(subject) if with_variants else ():
        found = {OTHER_RELEASES: results[OTHER_RELEASES]}
        try:
            if (built := varied(subject, variant)) is None:
                continue
            found |= {check: check_stock(check, built) for check in variant.checks}
            built.eager.right  # noqa: B018  # Without this pass the variant does not run at all.
            fingerprints[variant.name] = _fingerprint(logits_of(built.eager))
        except Exception as error:
            fingerprints[variant.name] = []  # It is a regression if the releases on both sides run it.
            found[OTHER_RELEASES] = _on_both_sides(
                Outcome(Kind.UNKNOWN, f"it cannot be built: {describe_error(error)}")
            )
        results |= {f"{check}[{variant.name}]": result for check, result in found.items()}
    return {"results": check_model(subject) | results, "fingerprints": fingerprints}


def _on_both_sides(outcome: Outcome) -> StoredResult:
    return stored_result(outcome, outcome)


def _fingerprint(logits: dict[str, Tensor]) -> list[float]:
    """Project the logits onto a few numbers, which are about as far apart as the logits are."""
    return [number for inputs in COMPARED_INPUTS for number in _projected(logits.get(inputs))]


def _projected(logits: Tensor | None) -> list[float]:
    if logits is None:
        return [0.0] * NUMBERS_FOR_AN_INPUT
    logits = logits.flatten().cpu().double().nan_to_num(1e3, 1e3, -1e3)
    return [float(f"{number:.7g}") for number in (logits @ _directions(len(logits))).tolist()]


@lru_cache(maxsize=16)
def _directions(size: int) -> Tensor:
    signs = torch.randint(2, (size, NUMBERS_FOR_AN_INPUT), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return signs.double() / size**0.5
