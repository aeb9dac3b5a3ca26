"""What differs in the recorded support between two releases."""

from dataclasses import dataclass

from ..errors import InputError
from ..record.config import Matrix
from ..record.support import Platform
from ..releases import Release, covers
from ..runs.current_suite import current_suite
from ..states import State


@dataclass(frozen=True)
class Comparison:
    platform: Platform
    is_stale: bool
    features: dict[str, tuple[State, State]]
    new_bugs: dict[str, str]  # Each with its reason.
    gone_bugs: dict[str, str]


def compare_releases(matrix: Matrix, old: Release, new: Release) -> list[Comparison]:
    suite, found = current_suite(matrix), []
    for measurement in (block for block in matrix.measured if old in block.results and new in block.results):
        states = {name: (measurement.state(old, name), measurement.state(new, name)) for name in measurement.features}
        before, after = (
            {
                bug.name: bug.reason
                for bug in suite.expectations.bugs
                if covers(bug.releases, release) and measurement.bug_state(release, bug.name, bug.feature)
            }
            for release in (old, new)
        )
        changed = {name: pair for name, pair in states.items() if pair[0] is not pair[1]}
        came, went = (
            {n: text for n, text in one.items() if n not in other} for one, other in ((after, before), (before, after))
        )
        found.append(Comparison(measurement.platform, bool(suite.stale_features(measurement)), changed, came, went))
    if not found:
        raise InputError(f"no platform has results for both. Run: kvcompat run {old} {new} --write")
    return found
