"""Runs the suite on many releases side by side."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from packaging.version import Version

from .config import Matrix
from .downstream.own_tests import as_result, project_job
from .downstream.trials import Trials
from .environments import Environment, Environments
from .errors import HOLDS, BrokenReleaseError, InputError, KvcompatError, SetupError, worst_status
from .evidence import current_evidence
from .extensions import has_compiler
from .files import digest
from .identity import verified_base
from .launcher import Launcher
from .processes import Cancelled, Children
from .recording import record
from .releases import Release
from .results import Result, load_result, measurements, save_result
from .settings import Settings
from .snapshot import judging_code
from .states import State
from .store import Store
from .supervisor import Supervisor
from .support import Measurement
from .verdicts import feature_states, judge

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
        found = measurements(results) if request.write else []
        broken = runner.broken_patches() if request.write else []
        if found or broken:
            record(matrix.path, [*found, *broken], Store(settings.cache_dir))
    return Run(results, sum(len(measurement.cells) for measurement in found), children.signal)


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
        self._settings, self._request, self._listener, self._children = settings, request, listener, children
        self._store = Store(settings.cache_dir, children.check_cancelled)
        self._environments = Environments(matrix, settings, self._store, children, listener.notice)
        evidence = current_evidence(matrix, self._environments.snapshot)
        self._code, self._expectations = evidence.code, evidence.expectations
        self._launcher = Launcher(settings, children, len(request.releases))
        self._trials = None
        if matrix.project:
            job = project_job(matrix, matrix.project, request.pytest_arguments)
            self._trials = Trials(
                job, settings, self._store, children, self._environments, self._launcher, listener.notice
            )
        self._judging_code = judging_code()
        self._filtered = bool(request.pytest_arguments)
        self._matrix = matrix
        self._broken: set[Release] = set()
        self._results: dict[Release, Result] = {}

    def run(self) -> list[Result]:
        with closing(self._launcher):
            self._children.each(self._run_release, self._request.releases, self._settings.jobs)
        return [self._results[release] for release in self._request.releases if release in self._results]

    def broken_patches(self) -> list[Measurement]:
        """Mark as tried the patches that a pin would otherwise admit as untested."""
        known = {*self._matrix.catalog.last_patches, *(r for old in self._matrix.measured for r in old.cells)}
        states = dict.fromkeys(self._expectations.features, State.ENVIRONMENT_ERROR)
        cells: dict[Release, dict[str, State]]
        cells = {release: states for release in self._broken - known if isinstance(release, Version)}
        return [Measurement(self._environments.expected_base(), self._code, cells)] if cells else []

    def _run_release(self, release: Release) -> None:
        start, stage = time.monotonic(), partial(self._listener.stage, release)
        try:
            stage("preparing")
            if self._trials:
                trial = self._trials.run(release, stage, fresh=self._request.fresh)
                result = as_result(trial, self._environments.expected_base, self._code, filtered=self._filtered)
            else:
                result = self._reuse_or_test(self._environments.prepare(release, partial(stage, "installing")))
        except KvcompatError as error:
            result = self._unmeasured(release, error)
        except OSError as error:
            result = self._unmeasured(release, SetupError(str(error)))
        self._results[release] = replace(result, seconds=round(time.monotonic() - start, 1))
        self._listener.finished(self._results[release])

    def _unmeasured(self, release: Release, error: KvcompatError) -> Result:
        if isinstance(error, BrokenReleaseError):
            self._broken.add(release)
        state = State.ENVIRONMENT_ERROR if isinstance(error, SetupError) else State.NOT_RUN
        features = dict.fromkeys(self._expectations.features, state)
        return Result(release, features, error=str(error), error_status=error.status, filtered=self._filtered)

    def _reuse_or_test(self, environment: Environment) -> Result:
        if self._filtered:
            return self._test(environment)
        key = digest(environment.folder, self._code, self._judging_code, self._settings.device, has_compiler())
        path = self._store.folder("results") / f"{environment.release}-{key}.json"
        stored = None if self._request.fresh else load_result(path)
        # A failure may come from the machine's load or memory, so it is always tried again.
        if stored and stored.status == HOLDS:
            return replace(stored, reused=True)
        result = self._test(environment)
        save_result(result, path)
        return result

    def _test(self, environment: Environment) -> Result:
        release, listener = environment.release, self._listener
        if self._settings.device == "cuda" and "flash-attn" not in environment.torch.versions:
            raise SetupError(
                f"--device cuda needs CUDA and flash-attn, and {environment.torch.interpreter.executable} has no "
                "flash-attn; name an interpreter that has both with --torch-from"
            )
        self._environments.compile_extensions(environment, lambda: listener.stage(release, "compiling quanto"))
        listener.stage(release, "testing")
        supervisor = Supervisor(
            environment,
            self._settings,
            self._children,
            self._store.new_folder("runs", prefix=f"{release}-"),
            # Releases side by side come first; spare cores go to pytest-xdist.
            workers=1 if self._filtered else min(self._settings.jobs // len(self._request.releases), MAX_WORKERS),
            pytest_arguments=self._request.pytest_arguments,
            on_progress=lambda done, total: listener.progress(release, done, total),
        )
        try:
            journal = supervisor.run()
            base = verified_base(journal, environment)
            if self._filtered and not journal.planned and not journal.uncollected:
                raise InputError("the pytest arguments select no test")
        except KvcompatError as error:
            return replace(self._unmeasured(release, error), log=str(supervisor.log))
        verdicts = judge(journal, self._expectations, release, filtered=self._filtered)
        return Result(
            release,
            feature_states(verdicts, self._expectations, filtered=self._filtered),
            tuple(verdicts),
            base=base,
            code=self._code,
            commit=environment.commit,
            filtered=self._filtered,
            log=str(supervisor.log),
        )
