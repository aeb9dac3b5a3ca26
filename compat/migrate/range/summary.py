"""Says what the runs of a command mean for the range that its project declares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ...matrix.downstream.command_runner import RunResult
from ...matrix.downstream.lost_tests import lost_tests
from ...matrix.errors import BAD_INPUT, INCOMPATIBLE, NO_ENVIRONMENT, SUCCESS
from ...matrix.record.pins import specifier_for
from ...matrix.releases import Release, in_order, minor_of
from ...matrix.states import State
from .deprecations import SeenDeprecation, join_deprecations
from .plan import RangeMode, RangeOptions, RangePlan, final
from .run import RangeResults
from .segments import FAILING, Segment, diagnose, join_segments


@dataclass(frozen=True)
class RangeReport:
    options: RangeOptions
    plan: RangePlan
    results: RangeResults

    @cached_property
    def runs(self) -> list[RunResult]:
        return [self.results.runs[release] for release in in_order(self.results.runs)]

    @cached_property
    def segments(self) -> list[Segment]:
        return join_segments(list(map(diagnose, self.runs)), self.plan.published.everything)

    def _where(self, holds: Callable[[State], bool]) -> list[Release]:
        return [result.release for result in self.runs if holds(result.state)]

    @property
    def passes(self) -> list[Release]:
        return self._where(lambda state: state is State.PASS)

    @property
    def failures(self) -> list[Release]:
        return self._where(lambda state: state in FAILING)

    @property
    def excluded(self) -> list[Release]:
        """Those that the project's other requirements rule out."""
        return self._where(lambda state: state is State.ABSENT)

    @property
    def inconclusive(self) -> list[Release]:
        return self._where(lambda state: state not in (State.PASS, State.ABSENT, *FAILING))

    @property
    def allowed_not_run(self) -> list[Version]:
        return [v for v in self.options.allowed(self.plan.published.everything.versions) if v not in self.results.runs]

    @property
    def left_out(self) -> list[Version]:
        """Allowed releases that no shard runs."""
        return [version for version in self.allowed_not_run if version not in self.plan.all_shards]

    @property
    def has_checked_something(self) -> bool:
        """Of several shards, only the one with the last judged release must have, since the others may be empty."""
        judged = self.options.judged(self.plan.all_shards)
        is_for_another_shard = self.results.has_stand_in or (bool(judged) and judged[-1] not in self.plan.releases)
        return is_for_another_shard or not self.plan.decisive.isdisjoint([*self.passes, *self.failures])

    @property
    def fails_everywhere(self) -> bool:
        """The same failure on every minor says more about the command than about transformers."""
        tried = [segment for segment in self.segments if segment.state is not State.ABSENT]
        is_explained = any(segment.diagnosis.explanation or segment.diagnosis.result.differs for segment in tried)
        is_uniform = len({segment.diagnosis.outcome for segment in tried}) == 1 and not self.results.signal
        is_many = len({minor_of(r) if isinstance(r, Version) else r for r in self.failures}) > 1
        return is_uniform and is_many and not is_explained

    @cached_property
    def _passed_somewhere(self) -> set[str]:
        return {test for result in self.runs for test in result.with_outcome("passed")} | self.results.baseline

    def lost_in(self, segment: Segment) -> list[str]:
        """List the tests that pass on another release, and that a passing segment goes without."""
        result = segment.diagnosis.result
        if segment.state is not State.PASS:
            return []
        return lost_tests(self._passed_somewhere, result.with_outcome("passed"), result.skipped)

    @cached_property
    def held_back(self) -> list[Version]:
        """Passing releases that the range is not widened over, since they lost tests."""
        declared = self.options.declared
        if self.options.allow_skips or not declared:
            return []
        lacking = [release for segment in self.segments if self.lost_in(segment) for release in segment.releases]
        return [release for release in final(lacking) if not declared.allows(release)]

    @cached_property
    def _pinned(self) -> list[Version]:
        return [release for release in final(self.passes) if release not in self.held_back]

    @cached_property
    def pin(self) -> str | None:
        if not self._pinned or self.results.signal:
            return None
        return specifier_for(self._pinned, self.plan.published.everything)

    @property
    def gaps(self) -> list[Version]:
        """Releases between the pin's ends that it leaves out only because they did not run."""
        between = self.plan.published.everything.between(self._pinned) if self._pinned else []
        return [version for version in between if version not in self.results.runs]

    @property
    def unseen(self) -> list[Version]:
        """Releases that may exist, as the index could not say, and that the check or the written range would allow."""
        if self.options.mode is RangeMode.WRITE and self.pin:
            return self.plan.published.unseen_in(self.pin)
        return list(self.plan.unseen)

    @property
    def conflicting_caps(self) -> dict[tuple[str, str], list[Version]]:
        """For each dependency and its own range of transformers, the pinned releases outside of that."""
        conflicts: dict[tuple[str, str], list[Version]] = {}
        for release in self._pinned:
            for cap in self.results.runs[release].caps:
                if release not in SpecifierSet(cap[1]):
                    conflicts.setdefault(cap, []).append(release)
        return conflicts

    @property
    def moved(self) -> dict[tuple[str, str, str], list[Release]]:
        """For each package that left its locked version, the releases on which it did."""
        moves = sorted({move for result in self.runs for move in result.moved})
        return {move: [result.release for result in self.runs if move in result.moved] for move in moves}

    @property
    def deprecations(self) -> list[SeenDeprecation]:
        return join_deprecations(self.runs)

    @property
    def fails_on_deprecations(self) -> bool:
        warned = [result.release for result in self.runs if result.deprecations]
        counted = self.options.allowed(warned) if self.options.mode is RangeMode.CHECK else warned
        return self.options.fail_on_deprecation and bool(counted)

    @property
    def status(self) -> int:
        if self.results.signal:
            return 128 + self.results.signal
        if self.options.mode is RangeMode.CHECK:
            if self.plan.decisive.intersection(self.failures) or self.fails_on_deprecations:
                return INCOMPATIBLE
            is_open = self.plan.decisive.intersection(self.inconclusive) or not self.has_checked_something
            return NO_ENVIRONMENT if is_open or self.unseen else SUCCESS
        if self.fails_everywhere:
            return BAD_INPUT
        if self.fails_on_deprecations:
            return INCOMPATIBLE
        if final(self.inconclusive) or self.unseen:
            return NO_ENVIRONMENT
        if self.passes:
            return SUCCESS
        return INCOMPATIBLE if self.failures else NO_ENVIRONMENT
