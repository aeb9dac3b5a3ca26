"""Takes over from matrix.toml the parts of a release whose results are current, for `run --stale`."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.version import Version

from ..errors import SUCCESS
from ..record.results import RECORDED, Result, Verdict
from ..record.staleness import Suite
from ..record.support import Measurement, Platform
from ..releases import Release
from ..states import State


def recorded_result(measured: Iterable[Measurement], suite: Suite, platform: Platform, release: Release) -> Result:
    """A part with a result that failed or was not run is left out, to run again. So is main, which moves."""
    result = Result(release, platform=platform, code=suite.code, reused=True)
    block = next((found for found in measured if found.platform == platform and release in found.results), None)
    if block is None or not isinstance(release, Version):
        return result
    row, stale = block.results[release], suite.stale_features(block)
    features: dict[str, State] = {}
    for part in suite.expectations.parts:
        if all(name in row and name not in stale and row[name].status == SUCCESS for name in part.features):
            features |= {name: row[name] for name in part.features}
    verdicts = [Verdict(RECORDED, name, state, RECORDED) for name, state in features.items()]
    for bug in suite.expectations.bugs_of(release):
        if bug.feature in features and (state := block.bugs.get(release, {}).get(bug.name)):
            verdicts.append(Verdict(RECORDED, bug.feature, state, bug.reason, bug.name))
    return replace(result, features=features, verdicts=tuple(verdicts))


def completed(result: Result, recorded: Result, order: Iterable[str]) -> Result:
    states = {**recorded.features, **result.features}
    features = {name: states[name] for name in order}
    return replace(result, features=features, verdicts=result.verdicts + recorded.verdicts)
