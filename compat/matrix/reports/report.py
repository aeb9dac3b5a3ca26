"""Arranges measured support for showing. Renderers only print what is here."""

import itertools
from dataclasses import dataclass, field

from packaging.version import Version

from ..errors import PinError
from ..record.config import Matrix
from ..record.expectations import Expectations
from ..record.pins import Pin, current_pins
from ..record.support import Measurement
from ..releases import Release, compact, covers, in_order
from ..runs.current_suite import current_suite
from ..states import State, worst_state


@dataclass(frozen=True)
class Column:
    """Neighbouring releases on which every feature has the same state."""

    releases: list[Release]
    states: dict[str, State]

    @property
    def label(self) -> str:
        return compact(self.releases, self.releases)[0]


@dataclass(frozen=True)
class Note:
    feature: str
    releases: list[str]
    reason: str
    name: str = ""
    shimmed: State = State.UPSTREAM_BUG  # Stock transformers is wrong here, and this is the result through the shims.
    members: list[Release] = field(default_factory=list)


@dataclass(frozen=True)
class Grid:
    measurement: Measurement
    is_stale: bool
    columns: list[Column]
    notes: list[Note]
    untested_patches: int  # Earlier patches of the minors shown.
    stale_parts: tuple[str, ...] = ()  # Named only if the others are current.
    stale_features: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Report:
    grids: list[Grid]
    pins: list[Pin]
    why_no_pins: str = ""
    features: dict[str, str] = field(default_factory=dict)  # What each one means.
    is_a_projects: bool = False

    def state(self, release: Release, feature: str) -> State:
        """Give the worst result of any platform. A stale one counts only where there is no other."""
        for is_stale in (False, True):
            own = (grid.measurement for grid in self.grids if (feature in grid.stale_features) == is_stale)
            if states := [state for found in own if (state := found.state(release, feature)).is_conclusive]:
                return worst_state(states)
        return worst_state(grid.measurement.state(release, feature) for grid in self.grids)


def build_report(matrix: Matrix) -> Report:
    suite = current_suite(matrix)
    expectations = suite.expectations
    grids = []
    for measurement in matrix.measured:
        shown = in_order([*measurement.results, *matrix.catalog.last_patches])
        untested = len(set(matrix.catalog.versions) - set(shown))
        notes = bug_notes(measurement, expectations)
        stale = suite.stale_features(measurement)
        parts = tuple(part.name for part in expectations.parts if not set(stale).isdisjoint(part.features))
        some = parts if len(stale) < len(measurement.features) else ()
        grids.append(
            Grid(measurement, bool(stale), join_columns(measurement, shown), notes, untested, some, frozenset(stale))
        )
    try:
        pins, why_not = current_pins(matrix, suite) if matrix.extras else [], ""
    except PinError as error:
        pins, why_not = [], str(error)
    return Report(grids, pins, why_not, expectations.features, matrix.project is not None)


def join_columns(measurement: Measurement, releases: list[Release]) -> list[Column]:
    features = measurement.features

    def likeness(release: Release) -> tuple[dict[str, State], bool]:
        return {feature: measurement.state(release, feature) for feature in features}, isinstance(release, Version)

    return [Column(list(group), states) for (states, _), group in itertools.groupby(releases, likeness)]


def bug_notes(measurement: Measurement, expectations: Expectations) -> list[Note]:
    notes, releases = [], measurement.releases
    stored = dict.fromkeys(name for states in measurement.bugs.values() for name in states)
    known = {bug.name for bug in expectations.bugs}
    unknown = [
        Note("", compact(hit, releases), "This version of kvcompat has no test for it.", name, state, hit)
        for name in stored
        for state in State
        if name not in known and (hit := [r for r in releases if measurement.bugs.get(r, {}).get(name) is state])
    ]
    for bug in expectations.bugs:
        seen = {r: measurement.bug_state(r, bug.name, bug.feature) for r in releases if covers(bug.releases, r)}
        for state in State:
            if hit := [release for release, found in seen.items() if found is state]:
                notes.append(Note(bug.feature, compact(hit, releases), bug.reason, bug.name, state, hit))
    return notes + unknown
