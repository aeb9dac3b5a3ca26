"""Takes over from matrix.toml the parts of a release whose evidence is current, for `run --stale`."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.version import Version

from ..errors import HOLDS
from ..record.results import RECORDED, Result, Verdict
from ..record.staleness import Evidence
from ..record.support import Base, Measurement
from ..releases import Release
from ..states import State


def recorded_result(measured: Iterable[Measurement], evidence: Evidence, base: Base, release: Release) -> Result:
    """A part with a cell that failed or was not run is left out, to run again. So is main, which moves."""
    result = Result(release, base=base, code=evidence.code, reused=True)
    block = next((found for found in measured if found.base == base and release in found.cells), None)
    if block is None or not isinstance(release, Version):
        return result
    row, stale = block.cells[release], evidence.stale_features(block)
    features: dict[str, State] = {}
    for part in evidence.expectations.parts:
        if all(name in row and name not in stale and row[name].status == HOLDS for name in part.features):
            features |= {name: row[name] for name in part.features}
    verdicts = [Verdict(RECORDED, name, state, RECORDED) for name, state in features.items()]
    for fault in evidence.expectations.faults_of(release):
        if fault.feature in features and (state := block.faults.get(release, {}).get(fault.name)):
            verdicts.append(Verdict(RECORDED, fault.feature, state, fault.reason, fault.name))
    return replace(result, features=features, verdicts=tuple(verdicts))


def completed(result: Result, recorded: Result, order: Iterable[str]) -> Result:
    states = {**recorded.features, **result.features}
    features = {name: states[name] for name in order}
    return replace(result, features=features, verdicts=result.verdicts + recorded.verdicts)
