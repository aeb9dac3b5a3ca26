"""Measures on which releases a user's command passes, and compares that with what the project declares."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from ...matrix.downstream.declarations import Declared
from ...matrix.downstream.trials import Job, Trials
from ...matrix.environments.environments import Environments
from ...matrix.environments.launcher import Launcher
from ...matrix.errors import BAD_INPUT, HOLDS, INCOMPATIBLE, NO_ENVIRONMENT
from ...matrix.record.config import Matrix
from ...matrix.record.pins import specifier_for
from ...matrix.releases import Catalog, Release, in_order, minor_of
from ...matrix.states import State
from ...matrix.system.processes import Cancelled, Children
from ...matrix.system.settings import Settings
from ...matrix.system.store import Store
from ..changes import load_changes
from ..history import load_history
from .search import Search
from .segments import Reading, Segment, join_segments, read_trial


class Listener(Protocol):
    def notice(self, message: str) -> None: ...
    def tried(self, reading: Reading) -> None: ...


@dataclass(frozen=True)
class Question:
    job: Job
    releases: Sequence[Release]
    declared: Declared | None = None
    exhaustive: bool = False
    fresh: bool = False
    check: bool = False
    write: bool = False


@dataclass(frozen=True)
class Answer:
    question: Question
    catalog: Catalog
    segments: list[Segment]
    signal: int = 0

    def _where(self, holds: Callable[[State], bool]) -> list[Release]:
        return [release for segment in self.segments if holds(segment.state) for release in segment.releases]

    @property
    def passes(self) -> list[Release]:
        return self._where(lambda state: state is State.PASS)

    @property
    def without_evidence(self) -> list[Release]:
        return self._where(lambda state: not state.is_evidence)

    @property
    def admitted_failures(self) -> list[Version]:
        declared, failing = self.question.declared, self._where(lambda state: state.status == INCOMPATIBLE)
        return [release for release in _final(failing) if declared and declared.admits(release)]

    @property
    def admitted_unmeasured(self) -> list[Version]:
        """Minors that the declared range admits and that were not asked about."""
        declared, asked = self.question.declared, set(map(minor_of, _final(self.question.releases)))
        return [v for v in self.catalog.last_patches if declared and declared.admits(v) and minor_of(v) not in asked]

    @property
    def fails_everywhere(self) -> bool:
        """The same failure on every release says more about the command than about transformers."""
        outcomes = {segment.reading.outcome for segment in self.segments}
        is_explained = any(segment.reading.explanation for segment in self.segments)
        is_uniform = len(outcomes) == 1 and len(self.question.releases) > 1 and not self.signal
        return is_uniform and not is_explained and not self.passes and not self.without_evidence

    @property
    def assumed(self) -> list[Version]:
        """Earlier patches of passing minors. The floor is always a release that was run."""
        passes, asked = _final(self.passes), self.question.releases
        minors = [patches for patches in self.catalog.minors.values() if patches[-1] in passes]
        return [patch for patches in minors for patch in patches if patch > passes[0] and patch not in asked]

    @property
    def pin(self) -> str | None:
        passes = _final(self.passes)
        if not passes or self.signal:
            return None
        known = Catalog(tuple(sorted({*self.catalog.versions, *_final(self.question.releases)})), self.catalog.yanked)
        return specifier_for({*passes, *self.assumed}, known)

    @property
    def status(self) -> int:
        if self.signal:
            return 128 + self.signal
        if self.fails_everywhere:
            return BAD_INPUT
        if self.question.check and self.admitted_failures:
            return INCOMPATIBLE
        declared = self.question.declared if self.question.check else None
        if any(not declared or declared.admits(v) for v in _final(self.without_evidence)):
            return NO_ENVIRONMENT
        return HOLDS if self.passes else NO_ENVIRONMENT if self.without_evidence else INCOMPATIBLE


def _final(releases: Sequence[Release]) -> list[Version]:
    """main and prereleases never move a pin."""
    return [release for release in releases if isinstance(release, Version) and not release.is_prerelease]


def with_declared_patches(releases: Sequence[Release], catalog: Catalog, declared: Declared | None) -> list[Release]:
    """A range such as `<=4.54.0` admits a minor but not its last patch, so the last that it does admit runs too."""
    minors = [patches for patches in catalog.minors.values() if patches[-1] in releases]
    admitted = [[patch for patch in patches if declared and declared.admits(patch)] for patches in minors]
    return in_order([*releases, *(patches[-1] for patches in admitted if patches)])


def plan_search(question: Question, catalog: Catalog) -> Search:
    releases, declared = question.releases, question.declared
    order: dict[Release | None, int] = {version: index for index, version in enumerate(catalog.last_patches)}
    # Patches and main differ from their neighbours in ways that no list of changes knows.
    starts = [
        index
        for index, (before, release) in enumerate(itertools.pairwise([None, *releases]))
        if before not in order or release not in order or order[release] != order[before] + 1
    ]
    stretches = [range(start, stop) for start, stop in itertools.pairwise([*starts, len(releases)])]
    timeline = load_history().timeline
    bits = [timeline.only(release) for release in releases]
    spans = [mask for change in load_changes().values() for mask in (change.works, change.silent)]
    changes = {
        index
        for index in range(1, len(releases))
        if not bits[index] or any(bool(mask & bits[index]) != bool(mask & bits[index - 1]) for mask in spans)
    }
    admitted = [i for i, release in enumerate(releases) if declared and any(map(declared.admits, _final([release])))]
    wanted = range(len(releases)) if question.exhaustive else [*admitted[:1], *admitted[-1:]] if question.check else []
    return Search(stretches, changes, confirm_holes=question.write, wanted=wanted)


def measure_range(matrix: Matrix, settings: Settings, question: Question, listener: Listener) -> Answer:
    releases, search = question.releases, plan_search(question, matrix.catalog)
    readings: dict[int, Reading] = {}
    children = Children()
    store = Store(settings.cache_dir, children.check_cancelled)
    with (
        children.cancelled_by_signals(),
        store.in_use(),
        closing(Launcher(settings, children, len(releases))) as launcher,
        suppress(Cancelled),
    ):
        environments = Environments(matrix, settings, store, children, listener.notice)
        trials = Trials(question.job, settings, store, children, environments, launcher, listener.notice)

        def attempt(index: int) -> None:
            readings[index] = read_trial(trials.run(releases[index], lambda stage: None, fresh=question.fresh))
            listener.tried(readings[index])

        while not children.signal and (batch := search.next_to_run({i: r.outcome for i, r in readings.items()})):
            children.each(attempt, batch, settings.jobs)
    sources = {} if children.signal else search.inferred({index: found.outcome for index, found in readings.items()})
    by_release = {releases[index]: readings[sources.get(index, index)] for index in {*readings, *sources}}
    return Answer(
        question, matrix.catalog, join_segments(_neighbours(releases, matrix.catalog), by_release), children.signal
    )


def _neighbours(releases: Sequence[Release], catalog: Catalog) -> list[list[Release]]:
    """Split the releases wherever a minor was left out, so that no segment seems to cover it."""
    everything = in_order([*releases, *catalog.last_patches])
    groups = itertools.groupby(everything, lambda release: (release in releases, isinstance(release, Version)))
    return [list(group) for (is_asked, _), group in groups if is_asked]
