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
from ..runs.evidence import current_evidence
from ..states import State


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
    shimmed: State = State.FAULT  # Stock transformers is wrong here, and this is the result through the shims.
    members: list[Release] = field(default_factory=list)


@dataclass(frozen=True)
class Grid:
    measurement: Measurement
    is_stale: bool
    columns: list[Column]
    notes: list[Note]
    untested_patches: int  # Earlier patches of the minors shown.
    stale_parts: tuple[str, ...] = ()  # Named only if the others are current.


@dataclass(frozen=True)
class Report:
    grids: list[Grid]
    pins: list[Pin]
    why_no_pins: str = ""
    features: dict[str, str] = field(default_factory=dict)  # What each one means.
    is_a_projects: bool = False
    headings: dict[str, str] = field(default_factory=dict)  # The title of each feature's part.


def build_report(matrix: Matrix) -> Report:
    evidence = current_evidence(matrix)
    expectations = evidence.expectations
    grids = []
    for measurement in matrix.measured:
        shown = in_order([*measurement.cells, *matrix.catalog.last_patches])
        untested = len(set(matrix.catalog.versions) - set(shown))
        notes = fault_notes(measurement, expectations)
        stale = evidence.stale_features(measurement)
        parts = tuple(part.name for part in expectations.parts if not set(stale).isdisjoint(part.features))
        some = parts if len(stale) < len(measurement.features) else ()
        grids.append(Grid(measurement, bool(stale), join_columns(measurement, shown), notes, untested, some))
    try:
        pins, why_not = current_pins(matrix, evidence) if matrix.extras else [], ""
    except PinError as error:
        pins, why_not = [], str(error)
    headings = {feature: part.title for part in expectations.parts for feature in part.features}
    return Report(grids, pins, why_not, expectations.features, matrix.project is not None, headings)


def join_columns(measurement: Measurement, releases: list[Release]) -> list[Column]:
    features = measurement.features

    def likeness(release: Release) -> tuple[dict[str, State], bool]:
        return {feature: measurement.state(release, feature) for feature in features}, isinstance(release, Version)

    return [Column(list(group), states) for (states, _), group in itertools.groupby(releases, likeness)]


def fault_notes(measurement: Measurement, expectations: Expectations) -> list[Note]:
    notes, releases = [], measurement.releases
    for fault in expectations.faults:
        seen = {r: measurement.fault_state(r, fault.name, fault.feature) for r in releases if covers(fault.releases, r)}
        for state in State:
            if hit := [release for release, found in seen.items() if found is state]:
                notes.append(Note(fault.feature, compact(hit, releases), fault.reason, fault.name, state, hit))
    return notes
