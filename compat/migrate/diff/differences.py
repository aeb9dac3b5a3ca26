"""Reads from the record how one run differs from the one that made it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from ...differential.trace import CallKind, Entry, Event, Mismatch, Trace


class DifferenceKind(str, Enum):
    RESULT = "result"
    INPUTS = "inputs"
    ONLY_OLD = "only old"
    ONLY_NEW = "only new"


@dataclass(frozen=True)
class Difference:
    kind: DifferenceKind
    old: Entry | None
    new: Entry | None
    recorded_id: int | None
    error: float = 0.0
    paired_with: int | None = None  # Where a call with other inputs found a partner all the same.

    @property
    def entry(self) -> Entry:
        """The new side's if there is one, since that is the code to edit."""
        found = self.new or self.old
        assert found is not None
        return found


@dataclass(frozen=True, kw_only=True)
class Comparison:
    first: Difference | None
    tests: list[str]  # Those with a call that differs.
    compared: dict[CallKind, int]
    worst_error: float  # Of the calls that agree.
    worst_id: int | None
    dtypes: list[Any]  # Each a model, its two dtypes, and the path and line of a call.
    problems: list[str]
    unmatched_weights: list[str]
    notes: list[str]

    @property
    def has_model_calls(self) -> bool:
        return bool(self.compared[CallKind.FORWARD] or self.compared[CallKind.GENERATE])


def _first_difference(trace: Trace, mismatch: Mismatch | None, left: tuple[int, Entry] | None) -> Difference | None:
    """`mismatch` is this run's first call that disagrees or has no partner, and `left` the first that it never made."""
    if mismatch is None:
        return left and Difference(DifferenceKind.ONLY_OLD, left[1], None, left[0])
    recorded_id, error, entry = mismatch
    if recorded_id is not None and (left is None or recorded_id < left[0]):
        return Difference(DifferenceKind.RESULT, trace.entry(recorded_id), entry, recorded_id, error)
    # Its tokens may by chance be those of a later call.
    if left and (left[1].kind, left[1].test) == (entry.kind, entry.test) and not entry.raised:
        left = _same_pass(trace, left, entry)
        return Difference(DifferenceKind.INPUTS, left[1], entry, left[0], paired_with=recorded_id)
    if left and recorded_id is not None:
        return Difference(DifferenceKind.ONLY_OLD, left[1], None, left[0])
    return Difference(DifferenceKind.ONLY_NEW, None, entry, None)


def _same_pass(trace: Trace, left: tuple[int, Entry], entry: Entry) -> tuple[int, Entry]:
    """`left` may be another thread's. And where tokens repeat, a later pass has taken this one's partner."""
    place = entry.generation, entry.step, entry.test
    same = (found for found in trace.recorded() if (found[1].generation, found[1].step, found[1].test) == place)
    others = (found for found in same if found[1].fingerprint != entry.fingerprint)
    return min(others, key=lambda found: abs(found[0] - left[0]), default=left) if entry.step else left


def compare_run(trace: Trace, run: int) -> Comparison:
    def missing() -> Iterator[tuple[int, Entry]]:
        return ((recorded_id, entry) for recorded_id, entry in trace.unpaired(run) if not entry.is_optional)

    first = _first_difference(trace, next(trace.mismatches(run), None), next(missing(), None))
    entries = itertools.chain((found.entry for found in trace.mismatches(run)), (entry for _, entry in missing()))
    tests = list(dict.fromkeys(entry.test for entry in entries if entry.test))
    worst_id, worst_error = trace.worst_agreeing(run)
    dtypes = {tuple(found[:3]): found for found in reversed(trace.events(run, Event.DTYPES))}
    return Comparison(
        first=first,
        tests=tests,
        compared={kind: trace.count(run, kind) for kind in CallKind if kind is not CallKind.WEIGHTS},
        worst_error=worst_error,
        worst_id=worst_id,
        dtypes=list(dtypes.values())[::-1],
        problems=list(dict.fromkeys([*trace.events(0, Event.PROBLEM), *trace.events(run, Event.PROBLEM)])),
        unmatched_weights=trace.events(run, Event.UNMATCHED_WEIGHTS),
        notes=trace.events(run, Event.NOTE),
    )


def unreached_limits(trace: Trace) -> list[tuple[str, int, dict[str, int]]]:
    """For each type of model, its longest sequence and the limits that this stayed within."""
    longest: dict[tuple[str, tuple[tuple[str, int], ...]], int] = {}
    for _, entry in trace.recorded():
        key = entry.model_type, tuple(entry.limits.items())
        longest[key] = max(longest.get(key, 0), entry.length)
    found = (
        (name, length, {what: size for what, size in limits if length < size + (what == "window")})
        for (name, limits), length in longest.items()
    )
    return [(name, length, limits) for name, length, limits in found if limits and length]
