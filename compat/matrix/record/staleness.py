"""Tells which recorded results were measured with the code as it is now."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from .expectations import Expectations
from .support import Measurement


@dataclass(frozen=True)
class Suite:
    """The tests that a matrix.toml measures, as they are now."""

    code: str  # For the suite, `PART:KEY` for each part. Results that were measured with another key are stale.
    expectations: Expectations

    def stale_features(self, measurement: Measurement) -> list[str]:
        if measurement.code == self.code:
            return []
        unchanged = {key.partition(":")[0] for key in set(measurement.code.split()) & set(self.code.split())}
        current = {feature for part in self.expectations.parts if part.name in unchanged for feature in part.features}
        return [feature for feature in measurement.features if feature not in current]

    def split_by_age(self, measured: Iterable[Measurement]) -> tuple[Measurement, ...]:
        """Divide each block, so that the results that still count have today's `code` and the others do not."""
        blocks = []
        for measurement in measured:
            stale = self.stale_features(measurement)
            if current := [feature for feature in measurement.features if feature not in stale]:
                blocks.append(replace(_only(measurement, current), code=self.code))
            if stale:
                blocks.append(_only(measurement, stale))
        return tuple(blocks)


def _only(measurement: Measurement, features: Collection[str]) -> Measurement:
    results = {
        release: {feature: state for feature, state in row.items() if feature in features}
        for release, row in measurement.results.items()
    }
    return replace(measurement, results=results)
