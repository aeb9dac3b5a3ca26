"""What was asked of `range`, and what the trials mean for the range that a project declares."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ...matrix.downstream.declarations import Declared
from ...matrix.downstream.job import Job
from ...matrix.downstream.lost_tests import lost_tests
from ...matrix.downstream.trials import Trial
from ...matrix.errors import BAD_INPUT, HOLDS, INCOMPATIBLE, NO_ENVIRONMENT
from ...matrix.record.pins import specifier_for
from ...matrix.releases import Catalog, Release, in_order, minor_of
from ...matrix.states import State
from .deprecations import Deprecation, join_deprecations
from .segments import FAILING, Segment


@dataclass(frozen=True)
class Question:
    job: Job
    releases: Sequence[Release]
    declared: Declared | None = None
    exhaustive: bool = False
    fresh: bool = False
    check: bool = False
    write: bool = False
    allow_skips: bool = False
    fail_on_deprecation: bool = False
    published: Catalog | None = None  # All that a user could install, listed or not.

    def admitted(self, releases: Iterable[Release]) -> list[Version]:
        return [release for release in final(releases) if self.declared and self.declared.admits(release)]


def final(releases: Iterable[Release]) -> list[Version]:
    """main and prereleases never move a pin."""
    return [release for release in releases if isinstance(release, Version) and not release.is_prerelease]


@dataclass(frozen=True)
class Answer:
    question: Question
    catalog: Catalog
    segments: list[Segment]
    signal: int = 0
    trials: Sequence[Trial] = ()
    baseline: Collection[str] = ()  # The tests that pass on an admitted release which nobody asked for.

    def _where(self, holds: Callable[[State], bool]) -> list[Release]:
        return [release for segment in self.segments if holds(segment.state) for release in segment.releases]

    @property
    def published(self) -> Catalog:
        known = self.question.published or self.catalog
        return Catalog(tuple(sorted({*known.versions, *final(self.question.releases)})), known.yanked)

    @property
    def passes(self) -> list[Release]:
        return self._where(lambda state: state is State.PASS)

    @property
    def excluded(self) -> list[Release]:
        """Those that the project's other requirements rule out."""
        return self._where(lambda state: state is State.ABSENT)

    @property
    def without_evidence(self) -> list[Release]:
        return self._where(lambda state: state not in (State.PASS, State.ABSENT, *FAILING))

    @property
    def admitted_failures(self) -> list[Version]:
        return self.question.admitted(self._where(lambda state: state in FAILING))

    @property
    def admitted_unmeasured(self) -> list[Version]:
        """Minors that the declared range admits and that were not asked about."""
        asked = set(map(minor_of, final(self.question.releases)))
        return [v for v in self.question.admitted(self.published.last_patches) if minor_of(v) not in asked]

    @property
    def admitted_not_run(self) -> list[Version]:
        run = {release for segment in self.segments for release in segment.run}
        return [release for release in self.question.admitted(self.published.versions) if release not in run]

    @property
    def has_checked_the_declared(self) -> bool:
        return bool(self.admitted_failures or self.question.admitted(self.passes))

    @property
    def fails_everywhere(self) -> bool:
        """The same failure on every release says more about the command than about transformers."""
        tried = [segment for segment in self.segments if segment.state is not State.ABSENT]
        is_explained = any(segment.reading.explanation for segment in tried)
        is_uniform = len({segment.reading.outcome for segment in tried}) == 1 and not self.signal
        is_many = len(self.question.releases) - len(self.excluded) > 1
        return is_uniform and is_many and not is_explained and not self.passes and not self.without_evidence

    @cached_property
    def _passed_somewhere(self) -> set[str]:
        return {test for trial in self.trials for test in trial.with_outcome("passed")}.union(self.baseline)

    def lost_in(self, segment: Segment) -> list[str]:
        """List the tests that pass on another release, and that a passing segment goes without."""
        trial = segment.reading.trial
        if segment.state is not State.PASS:
            return []
        return lost_tests(self._passed_somewhere, trial.with_outcome("passed"), trial.skipped)

    @property
    def held_back(self) -> list[Version]:
        """Passing releases that the range is not widened over, since they lost tests."""
        declared = self.question.declared
        if self.question.allow_skips or not declared:
            return []
        lacking = [release for segment in self.segments if self.lost_in(segment) for release in segment.releases]
        return [release for release in final(lacking) if not declared.admits(release)]

    @property
    def _pinned(self) -> list[Version]:
        held_back = self.held_back
        return [release for release in final(self.passes) if release not in held_back]

    @property
    def assumed(self) -> list[Version]:
        """Earlier patches of passing minors. The floor is always a release that was run."""
        passes, asked = self._pinned, self.question.releases
        minors = [patches for patches in self.catalog.minors.values() if patches[-1] in passes]
        return [patch for patches in minors for patch in patches if patch > passes[0] and patch not in asked]

    @property
    def pin(self) -> str | None:
        if not self._pinned or self.signal:
            return None
        listed = Catalog(tuple(sorted({*self.catalog.versions, *final(self.question.releases)}))).minors
        # A patch that came out after the list was made must not slip in under `<4.58`.
        newer = [v for v in self.published.versions if minor_of(v) in listed and v > listed[minor_of(v)][-1]]
        known = Catalog(tuple(sorted(itertools.chain(newer, *listed.values()))), self.catalog.yanked)
        return specifier_for({*self._pinned, *self.assumed}, known)

    @property
    def skipped_minors(self) -> list[Version]:
        """Minors that the pin leaves out only because nobody asked for them."""
        pinned, asked = self._pinned, set(map(minor_of, final(self.question.releases)))
        return [
            v for v in self.published.last_patches if pinned and pinned[0] < v < pinned[-1] and minor_of(v) not in asked
        ]

    @property
    def conflicting_caps(self) -> dict[tuple[str, str], list[Version]]:
        """For each dependency and its own range of transformers, the pinned releases outside of that."""
        conflicts: dict[tuple[str, str], list[Version]] = {}
        pinned, trials = self._pinned, {trial.release: trial for trial in self.trials}
        for segment in self.segments:
            for release in (release for release in final(segment.releases) if release in pinned):
                for cap in trials.get(release, segment.reading.trial).caps:
                    if release not in SpecifierSet(cap[1]):
                        conflicts.setdefault(cap, []).append(release)
        return conflicts

    @property
    def moved(self) -> dict[tuple[str, str, str], list[Release]]:
        """For each package that left its locked version, the releases on which it did."""
        moves = sorted({move for trial in self.trials for move in trial.moved})
        return {move: in_order(trial.release for trial in self.trials if move in trial.moved) for move in moves}

    @property
    def deprecations(self) -> list[Deprecation]:
        return join_deprecations(self.trials)

    @property
    def fails_on_deprecations(self) -> bool:
        warned = [trial.release for trial in self.trials if trial.deprecations]
        return self.question.fail_on_deprecation and bool(
            self.question.admitted(warned) if self.question.check else warned
        )

    @property
    def status(self) -> int:
        question = self.question
        if self.signal:
            return 128 + self.signal
        if self.fails_everywhere:
            return BAD_INPUT
        if (question.check and self.admitted_failures) or self.fails_on_deprecations:
            return INCOMPATIBLE
        if question.check and question.declared:
            is_open = bool(question.admitted(self.without_evidence)) or not self.has_checked_the_declared
            return NO_ENVIRONMENT if is_open else HOLDS
        if final(self.without_evidence):
            return NO_ENVIRONMENT
        if self.passes:
            return HOLDS
        return INCOMPATIBLE if self._where(lambda state: state in FAILING) else NO_ENVIRONMENT
