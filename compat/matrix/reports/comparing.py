"""What differs in the recorded support between two releases."""

from dataclasses import dataclass

from ..errors import InputError
from ..record.config import Matrix
from ..record.support import Base
from ..releases import Release, covers
from ..runs.evidence import current_evidence
from ..states import State


@dataclass(frozen=True)
class Comparison:
    base: Base
    is_stale: bool
    features: dict[str, tuple[State, State]]
    new_faults: dict[str, str]  # Each with its reason.
    gone_faults: dict[str, str]


def compare_releases(matrix: Matrix, old: Release, new: Release) -> list[Comparison]:
    evidence, found = current_evidence(matrix), []
    for measurement in (block for block in matrix.measured if old in block.cells and new in block.cells):
        states = {name: (measurement.state(old, name), measurement.state(new, name)) for name in measurement.features}
        before, after = (
            {
                fault.name: fault.reason
                for fault in evidence.expectations.faults
                if covers(fault.releases, release) and measurement.fault_state(release, fault.name, fault.feature)
            }
            for release in (old, new)
        )
        changed = {name: pair for name, pair in states.items() if pair[0] is not pair[1]}
        came, went = (
            {n: text for n, text in one.items() if n not in other} for one, other in ((after, before), (before, after))
        )
        found.append(Comparison(measurement.base, bool(evidence.stale_features(measurement)), changed, came, went))
    if not found:
        raise InputError(f"no base has results for both. Run: kvcompat run {old} {new} --write")
    return found
