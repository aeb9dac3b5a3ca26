"""Records the results of other machines, and says what they change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..errors import InputError, PinError, worst_status
from ..record.config import Matrix
from ..record.recording import record
from ..record.results import Result, measurements
from ..record.support import Measurement, Platform
from ..releases import Release, in_order
from ..states import State, worst_state
from ..system.store import Store
from .current_suite import current_suite
from .shards import load_parts


@dataclass(frozen=True)
class Difference:
    feature: str
    release: Release
    before: State
    after: State
    compared_with: Release  # The release itself, or for a new one the newest before it.

    @property
    def newly_fails(self) -> bool:
        return (
            not self.after.is_accepted
            and self.after.is_conclusive
            and worst_state([self.before, self.after]) is self.after
        )


@dataclass(frozen=True)
class Merged:
    results: list[Result]
    differences: list[Difference]

    @property
    def status(self) -> int:
        return worst_status(result.status for result in self.results)


def merge_folders(matrix: Matrix, folders: Sequence[Path], store: Store) -> Merged:
    matrix.require_own_file("merge")
    suite = current_suite(matrix)
    parts = load_parts(folders, suite.code)
    results = [result for part in parts for result in part.results]
    for result in results:
        if isinstance(result.release, Version) and result.release not in matrix.catalog.versions:
            raise InputError(f"a shard ran {result.release}, which {matrix.path} does not list")
    found = measurements(_whole_rows(results))
    with store.in_use():
        record(matrix.path, found, store)
    order = in_order(result.release for result in results)
    return Merged(sorted(results, key=lambda result: order.index(result.release)), differences(matrix.measured, found))


def _whole_rows(results: Sequence[Result]) -> list[Result]:
    """A row replaces all that is known of its release, so one that lacks a shard of --here must not be recorded."""
    whole, lost = [], {result.release for result in results if result.error}
    for row in _worst_of_repeats(results):
        if all(other.features.keys() <= row.features.keys() for other in results if other.release == row.release):
            whole.append(row)
        elif row.release not in lost:
            raise PinError(
                f"only some shards of {row.release} ran on {row.platform}; run them all on one kind of machine"
            )
    return whole


def _worst_of_repeats(results: Sequence[Result]) -> list[Result]:
    """Where a release ran twice on one platform, each result takes the worst state."""
    joined: dict[tuple[Release, Platform | None], Result] = {}
    for result in (result for result in results if not result.error):
        if other := joined.get((result.release, result.platform)):
            features = dict(other.features)
            for name, state in result.features.items():
                both = [state, features.get(name, state)]
                features[name] = worst_state([found for found in both if found.is_conclusive] or both)
            joined[result.release, result.platform] = replace(
                result, features=features, verdicts=other.verdicts + result.verdicts
            )
        else:
            joined[result.release, result.platform] = result
    return list(joined.values())


def differences(known: Sequence[Measurement], new: Sequence[Measurement]) -> list[Difference]:
    found = []
    for measurement in new:
        # The same platform is the fairest comparison, but a runner's torch moves on.
        old = sorted(
            known,
            key=lambda other: (
                other.platform == measurement.platform,
                other.platform.device == measurement.platform.device,
                len(other.results),
            ),
        )
        results = {release: states for other in old for release, states in other.results.items()}
        for release in measurement.releases:
            order = in_order([*results, release])
            earlier = [other for other in order[: order.index(release) + 1] if other in results]
            for feature, after in measurement.results[release].items() if earlier else ():
                before = results[earlier[-1]].get(feature, State.NOT_RUN)
                if before is not after:
                    found.append(Difference(feature, release, before, after, earlier[-1]))
    return found
