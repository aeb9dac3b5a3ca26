"""Runs the suite on many releases side by side."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from packaging.version import Version

from ..downstream.own_tests import as_result, project_job
from ..downstream.trials import Trials
from ..environments.environments import Environments
from ..environments.launcher import Launcher
from ..errors import BrokenReleaseError, InputError, KvcompatError, SetupError, worst_status
from ..record.config import Matrix
from ..record.recording import record
from ..record.results import Result, measurements
from ..record.support import Measurement
from ..releases import Release
from ..states import State
from ..system.processes import Cancelled, Children
from ..system.settings import Settings
from ..system.store import Store
from .evidence import current_evidence
from .suite_runs import SuiteRuns

# Each worker imports torch for itself, so a few tests on each would be slower than one process.
MAX_WORKERS = 8

_RUN_NO_TEST = ("-h", "--help", "-V", "--version", "--co", "--collect-only", "--markers", "--fixtures")


class Listener(Protocol):
    """Hears of a run as it goes, from several threads."""

    def notice(self, message: str) -> None: ...
    def stage(self, release: Release, name: str) -> None: ...
    def progress(self, release: Release, done: int, total: int) -> None: ...
    def finished(self, result: Result) -> None: ...


@dataclass(frozen=True)
class Request:
    releases: Sequence[Release]
    pytest_arguments: Sequence[str] = ()
    fresh: bool = False
    write: bool = False


@dataclass(frozen=True)
class Run:
    results: list[Result]
    recorded: int = 0  # Releases written to matrix.toml.
    signal: int = 0  # What interrupted it.
    code: str = ""
    broken: Sequence[Measurement] = ()

    @property
    def status(self) -> int:
        return 128 + self.signal if self.signal else worst_status(result.status for result in self.results)


def run_suite(matrix: Matrix, settings: Settings, request: Request, listener: Listener) -> Run:
    if request.write:
        _check_writable(matrix, request)
    if idle := [argument for argument in request.pytest_arguments if argument in _RUN_NO_TEST]:
        raise InputError(f"{idle[0]} runs no test; use it with: kvcompat exec VERSION -- pytest")
    children = Children()
    with children.cancelled_by_signals(), Store(settings.cache_dir).in_use():
        try:
            runner = _Runner(matrix, settings, request, listener, children)
        except Cancelled:
            return Run([], signal=children.signal)
        results = runner.run()
        found, broken = measurements(results) if request.write else [], runner.broken_patches()
        if request.write and (found or broken):
            record(matrix.path, [*found, *broken], Store(settings.cache_dir))
    return Run(
        results, sum(len(measurement.cells) for measurement in found), children.signal, runner.evidence.code, broken
    )


def _check_writable(matrix: Matrix, request: Request) -> None:
    matrix.require_own_file("--write")
    if request.pytest_arguments:
        raise InputError("--write takes no pytest arguments: a filtered run never feeds the matrix")
    for release in request.releases:
        if isinstance(release, Version) and release not in matrix.catalog.versions:
            raise InputError(f"--write records listed releases only, and {matrix.path} does not list {release}")


class _Runner:
    def __init__(
        self, matrix: Matrix, settings: Settings, request: Request, listener: Listener, children: Children
    ) -> None:
        self._matrix, self._settings, self._request = matrix, settings, request
        self._listener, self._children = listener, children
        store, count = Store(settings.cache_dir, children.check_cancelled), len(request.releases)
        self._environments = Environments(matrix, settings, store, children, listener.notice)
        self.evidence = current_evidence(matrix, self._environments.snapshot)
        self._launcher = Launcher(settings, children, count)
        self._broken: set[Release] = set()
        self._results: dict[Release, Result] = {}
        shared = settings, store, children, self._environments, self._launcher
        self._tests: Trials | SuiteRuns
        if matrix.project:
            self._tests = Trials(
                project_job(matrix, matrix.project, request.pytest_arguments), *shared, listener.notice
            )
        else:
            # Releases side by side come first; spare cores go to pytest-xdist.
            workers = 1 if request.pytest_arguments else min(settings.jobs // max(count, 1), MAX_WORKERS)
            self._tests = SuiteRuns(*shared, self.evidence, request.pytest_arguments, workers)

    def run(self) -> list[Result]:
        with closing(self._launcher):
            self._children.each(self._run_release, self._request.releases, self._settings.jobs)
        return [self._results[release] for release in self._request.releases if release in self._results]

    def broken_patches(self) -> list[Measurement]:
        """Mark as tried the patches that a pin would otherwise admit as untested."""
        known = {*self._matrix.catalog.last_patches, *(r for old in self._matrix.measured for r in old.cells)}
        states = dict.fromkeys(self.evidence.expectations.features, State.ENVIRONMENT_ERROR)
        cells: dict[Release, dict[str, State]]
        cells = {release: states for release in self._broken - known if isinstance(release, Version)}
        return [Measurement(self._environments.expected_base(), self.evidence.code, cells)] if cells else []

    def _run_release(self, release: Release) -> None:
        start = time.monotonic()
        try:
            result = self._measure(release)
        except KvcompatError as error:
            result = self._unmeasured(release, error)
        except OSError as error:
            result = self._unmeasured(release, SetupError(str(error)))
        self._results[release] = replace(result, seconds=round(time.monotonic() - start, 1))
        self._listener.finished(self._results[release])

    def _measure(self, release: Release) -> Result:
        request, stage = self._request, partial(self._listener.stage, release)
        stage("preparing")
        if isinstance(self._tests, SuiteRuns):
            return self._tests.run(release, stage, partial(self._listener.progress, release), fresh=request.fresh)
        trial = self._tests.run(release, stage, fresh=request.fresh)
        return as_result(
            trial, self._environments.expected_base, self.evidence.code, filtered=bool(request.pytest_arguments)
        )

    def _unmeasured(self, release: Release, error: KvcompatError) -> Result:
        if isinstance(error, BrokenReleaseError):
            self._broken.add(release)
        state = State.ENVIRONMENT_ERROR if isinstance(error, SetupError) else State.NOT_RUN
        features = dict.fromkeys(self.evidence.expectations.features, state)
        filtered = bool(self._request.pytest_arguments)
        return Result(release, features, error=str(error), error_status=error.status, filtered=filtered, log=error.log)
