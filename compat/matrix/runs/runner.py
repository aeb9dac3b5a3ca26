"""Runs the suite on many releases side by side."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from packaging.version import Version

from ..downstream.command_runner import CommandRunner
from ..downstream.declarations import find_declared
from ..downstream.own_tests import project_job
from ..environments.context import RunContext, run_context
from ..environments.installed import Installed
from ..errors import InputError, KvcompatError, SetupError, worst_status
from ..record.config import Matrix
from ..record.recording import record
from ..record.results import Result, measurements
from ..record.staleness import Suite
from ..releases import Release
from ..states import State
from ..system.settings import Settings
from ..system.store import Store
from .current_suite import current_suite
from .installed_runs import InstalledRuns
from .project_runs import ProjectRuns, hold_back_lost_tests
from .recorded import completed, recorded_result
from .shards import Shard
from .suite_runs import SuiteRuns

# Each worker imports torch for itself, so a few tests on each would be slower than one process.
MAX_WORKERS = 8

_WHOLE = Shard()
_RUN_NO_TEST = ("-h", "--help", "-V", "--version", "--co", "--collect-only", "--markers", "--fixtures")


class Listener(Protocol):
    """Hears of a run as it goes, from several threads."""

    def notice(self, message: str) -> None: ...
    def stage(self, release: Release, name: str) -> None: ...
    def progress(self, release: Release, done: int, total: int) -> None: ...
    def finished(self, result: Result) -> None: ...


class _Tests(Protocol):
    """The suite, or a project's own tests."""

    def run(
        self,
        release: Release,
        on_stage: Callable[[str], None],
        on_progress: Callable[[int, int], None],
        *,
        fresh: bool,
        without: Collection[str] = (),
    ) -> Result: ...


@dataclass(frozen=True)
class Request:
    releases: Sequence[Release]
    pytest_arguments: Sequence[str] = ()
    fresh: bool = False
    write: bool = False
    stale: bool = False  # Run only the parts that matrix.toml has no current results for.
    allow_skips: bool = False
    installed: Installed | None = None  # For --here; its release is the only one.
    parts: Shard = _WHOLE  # Of the suite, for --here.


@dataclass(frozen=True)
class Run:
    results: list[Result]
    recorded: int = 0  # Releases written to matrix.toml.
    signal: int = 0  # What interrupted it.
    code: str = ""
    suite: Suite | None = None  # None if it was interrupted before it began.

    @property
    def status(self) -> int:
        return 128 + self.signal if self.signal else worst_status(result.status for result in self.results)


def run_suite(matrix: Matrix, settings: Settings, request: Request, listener: Listener) -> Run:
    if request.write:
        _check_writable(matrix, settings, request)
    if request.stale and request.pytest_arguments:
        raise InputError("--stale takes no pytest arguments: it runs whole parts of the suite")
    if idle := [argument for argument in request.pytest_arguments if argument in _RUN_NO_TEST]:
        raise InputError(f"{idle[0]} runs no test; use it with: kvcompat exec VERSION -- pytest")
    run = Run([])
    with run_context(matrix, settings, listener.notice, len(request.releases)) as context:
        runner = _Runner(context, request, listener)
        results = runner.run()
        if matrix.project:
            declared = None if request.allow_skips else find_declared(project_job(matrix, matrix.project).root)
            results = hold_back_lost_tests(results, declared, listener.notice)
        if found := measurements(results) if request.write else []:
            record(matrix.path, found, Store(settings.cache_dir))  # The context's own would stop after a signal.
        run = Run(results, sum(len(block.results) for block in found), code=runner.suite.code, suite=runner.suite)
    return replace(run, signal=context.signal)


def _check_writable(matrix: Matrix, settings: Settings, request: Request) -> None:
    matrix.require_own_file("--write")
    if request.pytest_arguments:
        raise InputError("--write takes no pytest arguments: a filtered run never feeds the matrix")
    if settings.emulator:
        raise InputError("--write records nothing from emulated CUDA")
    if request.installed and (reason := request.installed.why_no_release(matrix)):
        raise InputError(f"--write records nothing here: {reason}")
    if request.parts != _WHOLE:
        raise InputError("a shard of --here has only some parts of the suite; record them all with `kvcompat merge`")
    for release in request.releases:
        if isinstance(release, Version) and release not in matrix.catalog.versions:
            raise InputError(f"--write records listed releases only, and {matrix.path} does not list {release}")


class _Runner:
    def __init__(self, context: RunContext, request: Request, listener: Listener) -> None:
        matrix, settings, count = context.matrix, context.settings, len(request.releases)
        self._matrix, self._settings, self._request, self._listener = matrix, settings, request, listener
        self._children, self._environments = context.children, context.environments
        self.suite = current_suite(matrix, self._environments.bundle)
        self._results: dict[Release, Result] = {}
        self._tests: _Tests
        self._whole_run: AbstractContextManager[None] = nullcontext()
        if matrix.project:
            runner = CommandRunner(project_job(matrix, matrix.project, request.pytest_arguments), context)
            self._whole_run = runner.resumable(request.releases, fresh=request.fresh)
            self._tests = ProjectRuns(runner, self._environments, self.suite.code, bool(request.pytest_arguments))
        else:
            # Releases side by side come first; spare cores go to pytest-xdist.
            workers = 1 if request.pytest_arguments else min(settings.jobs // max(count, 1), MAX_WORKERS)
            self._tests = runs = SuiteRuns(context, self.suite, request.pytest_arguments, workers)
            if installed := request.installed:
                self._tests = InstalledRuns(runs, installed, request.parts, installed.why_no_release(matrix))

    def run(self) -> list[Result]:
        with self._whole_run:
            self._children.each(self._run_release, self._request.releases, self._settings.jobs)
        return [self._results[release] for release in self._request.releases if release in self._results]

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
        stage, progress = partial(self._listener.stage, release), partial(self._listener.progress, release)
        run = partial(self._tests.run, release, stage, progress, fresh=self._request.fresh)
        stage("preparing")
        self._check_flash_attn()
        if not self._request.stale or self._matrix.project:  # Nothing tells what a project's tests depend on.
            return run()
        features, platform = self.suite.expectations.features, self._environments.expected_platform()
        recorded = recorded_result(self._matrix.measured, self.suite, platform, release)
        if recorded.features.keys() == features.keys():
            return replace(recorded, features={name: recorded.features[name] for name in features})
        result = run(without=recorded.features)
        return completed(result, recorded, features) if result.platform == platform or not recorded.features else run()

    def _check_flash_attn(self) -> None:
        """Before anything is installed, since a torch that kvcompat downloads never has it."""
        python = self._request.installed.interpreter if self._request.installed else self._environments.torch_python
        if self._settings.require_flash_attn and not python.distribution("flash-attn"):
            raise SetupError(
                f"flash-attn is required, and {python.executable} has no flash-attn; "
                "name an interpreter that has it with --torch-from"
            )

    def _unmeasured(self, release: Release, error: KvcompatError) -> Result:
        state = State.ENVIRONMENT_ERROR if isinstance(error, SetupError) else State.NOT_RUN
        features = dict.fromkeys(self.suite.expectations.features, state)
        filtered = bool(self._request.pytest_arguments)
        return Result(release, features, error=str(error), error_status=error.status, filtered=filtered, log=error.log)
