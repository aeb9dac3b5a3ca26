"""Joins the runs of a command into segments of releases that end alike, each with the change behind it."""

import itertools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ...matrix.downstream.command_runner import RunResult
from ...matrix.downstream.lost_tests import without_parameters
from ...matrix.releases import Catalog, Release, in_order
from ...matrix.states import State
from ..changes.entries import Change, load_changes
from ..explain.explanation import Explanation, explain, users_frame
from ..explain.tracebacks import clean_lines, parse_failures
from ..history.api import load_history

FAILING = (State.FAIL, State.CRASH)  # A timeout may come from the machine's load.

# What differs from one environment or run to the next without being another error.
_INCIDENTAL = re.compile(
    r" \(/.*\)|/\S*-packages/|/envs/[^/]+/[^/]+/|/(tmp\w{8}|pytest-\d+)\b"
    r"|0x[0-9a-f]+|\d+\.\d+[\w.+-]*|\. Did you mean.*"
)


@dataclass(frozen=True)
class Diagnosis:
    """What one run says."""

    result: RunResult
    message: str = ""
    path: str = ""
    line: int = 0
    explanation: Explanation | None = None

    @property
    def outcome(self) -> Hashable:
        """The same for releases that pass the same tests, or have the same error at the same place."""
        state = self.result.state
        if state is State.PASS:
            passed = frozenset(map(without_parameters, self.result.with_outcome("passed")))
            return passed, frozenset(self.result.skipped)
        return state, _INCIDENTAL.sub("", self.message), _INCIDENTAL.sub("", self.path), self.line


@dataclass(frozen=True)
class Segment:
    releases: list[Release]
    diagnosis: Diagnosis
    suspects: list[Change]  # Without an explanation: the known changes since the release before.

    @property
    def state(self) -> State:
        return self.diagnosis.result.state


def diagnose(result: RunResult) -> Diagnosis:
    if result.state is State.PASS:
        skipped = len(result.skipped)
        return Diagnosis(result, f"{skipped} of {len(result.tests)} tests were skipped" if skipped else "")
    failures = parse_failures(result.output) if result.state is State.FAIL else []
    if not failures:
        last_words = [line.strip() for line in clean_lines(result.output) if line.strip()][-1:]
        return Diagnosis(result, ": ".join([result.reason, *(last_words if result.state is State.FAIL else [])]))
    failure = next((found for found in reversed(failures) if found.frames), failures[-1])
    frame = users_frame(failure)
    explanation = explain(failure) or next(filter(None, map(explain, reversed(failures[-3:]))), None)
    if explanation and explanation.works & _mask(result.release):
        explanation = None  # It looks like that change, but this release is not affected.
    message = re.sub(r" \(/[^()]*-packages/[^()]*\)", "", str(failure))
    return Diagnosis(result, message, shown_path(frame.path) if frame else "", frame.line if frame else 0, explanation)


def shown_state(state: State) -> str:
    return "excluded" if state is State.ABSENT else str(state)


def shown_path(path: str) -> str:
    return path.rpartition("site-packages/")[2].removeprefix(f"{Path.cwd()}/")


def _mask(release: Release) -> int:
    return load_history().timeline.only(release)


def join_segments(diagnoses: Sequence[Diagnosis], catalog: Catalog) -> list[Segment]:
    """A minor that did not run ends a segment, so that none seems to cover it. main stands alone."""
    found = {diagnosis.result.release: diagnosis for diagnosis in diagnoses}
    minors = {release.release[:2] for release in found if isinstance(release, Version)}
    order = in_order([*found, *(version for version in catalog.last_patches if version.release[:2] not in minors)])
    segments: list[Segment] = []
    before: Release | None = None
    for key, group in itertools.groupby(order, lambda r: r in found and (found[r].outcome, isinstance(r, Version))):
        releases = list(group)
        if key:
            diagnosis = found[releases[0]]
            is_open = diagnosis.result.state is State.FAIL and not diagnosis.explanation
            segments.append(Segment(releases, diagnosis, _suspects(before, releases[0]) if is_open else []))
        before = releases[-1] if key else None
    return segments


def _suspects(before: Release | None, release: Release) -> list[Change]:
    if not isinstance(before, Version) or not _mask(release):
        return []
    old, new = _mask(before), _mask(release)
    changes = [change for change in load_changes().values() if change.proof]
    return [c for c in changes if c.silent & new and not c.silent & old] or [
        change for change in changes if change.works & old and not change.works & new
    ]
