"""Runs a user's command on one release after another."""

import json
import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from ..environments.companions import missing_builds
from ..environments.context import RunContext
from ..environments.environments import Environment
from ..environments.execute import find_program
from ..errors import InputError, KvcompatError, SetupError
from ..record.source_bundle import MONITOR_PACKAGE, runner_code
from ..releases import Release
from ..states import State
from ..system import logs
from ..system.files import digest, write_atomically
from ..system.processes import POLL_SECONDS
from .infrastructure_errors import find_infrastructure_error
from .installation import Installation, Installations, RuledOutError
from .job import Job
from .observation import Observation
from .packages import ProjectPackages
from .project import command_files, content
from .resuming import results_folder

FORMAT = 2

_KEPT_OUTPUT_BYTES = 200_000
_CANARY = "from kvcompat.suite.canary import examine; raise SystemExit(examine()['error'] or 0)"
# These differ between terminals. With any other variable changed, it is another run.
_INCIDENTAL = re.compile(
    r"_|COLUMNS|LINES|OLDPWD|SHLVL|STY|WINDOWID|(DBUS|ITERM|KVCOMPAT|SSH|TERM|TMUX|VSCODE|XDG_SESSION).*"
)


@dataclass(frozen=True)
class RunResult:
    release: Release
    state: State
    reason: str = ""
    output: str = ""  # Of the first test that failed, or else the end of what the command printed.
    tests: tuple[tuple[str, str, str], ...] = ()  # Each test's name, outcome and message.
    commit: str = ""
    log: str = ""
    reused: bool = False  # It comes from the interrupted run that this one resumes.
    is_confirmed: bool = False  # It failed twice.
    deprecations: tuple[tuple[str, int, str], ...] = ()  # Each with the user's file and line.
    caps: tuple[tuple[str, str], ...] = ()  # As `Installation` gives these two.
    moved: tuple[tuple[str, str, str], ...] = ()
    uses_models: bool = False
    differs: bool = False  # It succeeded, but computed something else than on the release of `--same-as`.

    def with_outcome(self, outcome: str) -> set[str]:
        return {name for name, found, _ in self.tests if found == outcome}

    @property
    def skipped(self) -> set[str]:
        return self.with_outcome("skipped") | self.with_outcome("xfailed")

    @property
    def needs_confirming(self) -> bool:
        return self.state in (State.FAIL, State.CRASH) and not self.is_confirmed


class CommandRunner:
    purpose: object = None  # What else decides a result, so that only the same run is resumed.

    def __init__(self, job: Job, context: RunContext) -> None:
        self._job, self._settings, self._store, self._children = job, context.settings, context.store, context.children
        self._environments, self._launcher, self._notify = context.environments, context.launcher, context.notify
        self._folder = job.folder.absolute()
        self._code = {path: content(path) for path in command_files(job.root, job.command, self._folder)}
        self._installations = Installations(job, context)
        self._results: Path | None = None
        if not job.takes_pytest_variables and os.environ.get("PYTEST_ADDOPTS"):
            self._notify("PYTEST_ADDOPTS is not used here; put its options into the command in matrix.toml")

    @contextmanager
    def resumable(self, releases: Sequence[Release], *, fresh: bool) -> Iterator[None]:
        """Hold this for a whole run. If a signal ends it, the same run goes on from there, unless it is `fresh`."""
        command = digest(self._job.command, self._folder)
        variables = {name: value for name, value in os.environ.items() if not _INCIDENTAL.fullmatch(name)}
        tool = self._environments.bundle.name, runner_code(), self._settings.device
        run = digest(releases, self._job, list(self._code.items()), variables, tool, self.purpose)
        with results_folder(self._store, self._children, command, run, fresh=fresh) as self._results:
            if any(self._results.iterdir()):
                self._notify("Resuming an interrupted run; --fresh starts it again")
            self._launcher.spare_work.extend(partial(self._install_ahead, r) for r in releases[self._settings.jobs :])
            yield

    def _install_ahead(self, release: Release) -> None:
        with suppress(KvcompatError, OSError):  # The release's own turn reports what is wrong.
            self._installations.prepare(release, lambda: self._notify(f"{release}: installing"))

    def run(self, release: Release, on_stage: Callable[[str], None]) -> RunResult:
        """Raises InputError where going on with other releases is of no use."""
        return self._run(release, on_stage)

    def confirm(self, result: RunResult, on_stage: Callable[[str], None]) -> RunResult:
        """Run a failure again, before it narrows a range."""
        return self._run(result.release, on_stage, earlier=result) if result.needs_confirming else result

    def once(
        self, release: Release, on_install: Callable[[], None], attempt: Callable[[Installation], RunResult]
    ) -> RunResult:
        """Install what the command needs, and make the attempt there."""
        try:
            return attempt(self._installations.prepare(release, on_install))
        except RuledOutError as error:
            return RunResult(release, State.ABSENT, str(error))
        except (SetupError, OSError) as error:
            return RunResult(release, State.ENVIRONMENT_ERROR, str(error))

    def _run(self, release: Release, on_stage: Callable[[str], None], earlier: RunResult | None = None) -> RunResult:
        def resume_or_attempt(installation: Installation) -> RunResult:
            assert self._results is not None
            inputs = installation.environment.folder, installation.packages.content, installation.packages.caps
            path = self._results / f"{release}-{digest(inputs)}.json"
            if stored := None if earlier else load_run(path, release):
                return stored
            on_stage("testing")
            result = self.attempt(installation)
            if result.state is State.ENVIRONMENT_ERROR:  # An infrastructure error may be over by now.
                result = self.attempt(installation)
            if earlier:
                result = _both(earlier, result)
            # A crash or a hang may come from the machine's load or memory, so it is always tried again.
            if result.state in (State.PASS, State.FAIL):
                write_atomically(
                    path, json.dumps({**asdict(result), "format": FORMAT, "release": str(release)}).encode()
                )
            else:
                path.unlink(missing_ok=True)
            return result

        return self.once(release, lambda: on_stage("installing"), resume_or_attempt)

    def attempt(self, installation: Installation, more_variables: Mapping[str, str] | None = None) -> RunResult:
        environment, packages = installation.environment, installation.packages
        log = self._store.new_folder("runs", prefix=f"{environment.release}-") / "output.log"
        # Not in the cache folder, since what the command's own processes write may hold logins.
        with tempfile.TemporaryDirectory(prefix="kvcompat-", ignore_cleanup_errors=True) as scratch:
            observation = Observation(Path(scratch, "monitor.jsonl"))
            observation.path.touch()
            variables = {**self._variables(installation, observation), **(more_variables or {})}
            program = find_program(self._job.command[0], environment, variables["PATH"], self._folder)
            status = self._wait(environment, [program, *self._job.command[1:]], variables, log, observation)
            if observation.needs_fresh_start:
                self._launcher.stop_forking()
                return self.attempt(installation, more_variables)
            if changed := [path for path, before in self._code.items() if content(path) != before]:
                raise InputError(f"{changed[0]} changed during the run, so the results would be of different code")
            if not environment.is_intact():
                raise SetupError("the environment changed while the command ran; the next run builds it again")
            output = _tail(log)
            failures = observation.failures or [output]
            state, reason = self._judge(status, observation, failures, output, environment)
        return RunResult(
            environment.release,
            state,
            reason,
            _as_users_paths(failures[0], packages),
            tuple((test["test"], test["outcome"], _message(test["text"])) for test in observation.tests),
            environment.commit,
            str(log),
            deprecations=tuple(
                (_as_users_paths(at, packages), line, text) for at, line, text in sorted(observation.deprecations)
            ),
            caps=tuple(installation.caps()),
            moved=tuple(installation.moved()),
            uses_models=observation.uses_models,
        )

    def _judge(
        self,
        status: int | None,
        observation: Observation,
        failures: Sequence[str],
        output: str,
        environment: Environment,
    ) -> tuple[State, str]:
        if status is None and observation.with_outcome("failed"):
            status = 1  # A test that hangs does not undo one that failed before it.
        if status is None:
            return State.TIMEOUT, f"no result in {self._settings.timeout:g} s; --timeout allows more"
        state, reason = observation.judge(status, output, environment.site_packages)
        if state in (State.FAIL, State.CRASH):
            if cause := find_infrastructure_error(
                status, failures, output, has_vanished=observation.endings.has_vanished
            ):
                return State.ENVIRONMENT_ERROR, cause
            self._check_environment(environment)
        return state, reason

    def _variables(self, installation: Installation, observation: Observation) -> dict[str, str]:
        search_path = installation.environment.torch.interpreter.search_path
        shared = [place for place in search_path if str(place).endswith("-packages")]
        variables = installation.variables("watch", [f"{place}/" for place in (self._store.root, *shared)])
        if self._settings.jobs > 1:
            variables.setdefault("OMP_NUM_THREADS", "1")  # Other releases need the cores.
        plugins = [f"{MONITOR_PACKAGE}.pytest_monitor", variables.get("PYTEST_PLUGINS")]
        # Releases run side by side, and `--lf` must not choose the tests.
        own_cache = shlex.join(["-o", f"cache_dir={observation.path.with_name('pytest')}"])
        return {
            **variables,
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",  # Its trace tells a crash from a kill.
            "PYTEST_PLUGINS": ",".join(filter(None, plugins)),
            "PYTEST_ADDOPTS": f"{variables.get('PYTEST_ADDOPTS', '')} {own_cache}".strip(),
            "KVCOMPAT_DEVICE": self._settings.device,
            "KVCOMPAT_MONITOR": str(observation.path),
        }

    def _wait(
        self,
        environment: Environment,
        command: Sequence[str | Path],
        variables: dict[str, str],
        log: Path,
        observation: Observation | None = None,
    ) -> int | None:
        """Return the exit status, or None if neither the command nor one of its tests ended in time."""
        cwd = self._folder if observation else log.parent
        with (
            logs.writing_to(log) as out,
            self._launcher.start(environment, command, cwd=cwd, env=variables, output=out) as run,
        ):
            deadline = time.monotonic() + self._settings.timeout
            while (status := run.poll()) is None and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 4)
                self._children.check_cancelled()
                if observation and observation.catch_up():
                    deadline = time.monotonic() + self._settings.timeout
                if observation and observation.needs_fresh_start:
                    break
        self._children.check_cancelled()
        if observation:
            observation.catch_up()
        return status

    def _check_environment(self, environment: Environment) -> None:
        """A failure counts against a release only if a plain forward pass works there."""
        mark = self._store.folder("checked") / digest(environment.folder, self._settings.device)
        if mark.exists():
            return
        log = self._store.new_folder("runs", prefix=f"{environment.release}-") / "canary.log"
        variables = {**environment.variables("KVCOMPAT_"), "KVCOMPAT_DEVICE": self._settings.device}
        python = environment.folder / "bin" / "python"
        for name, version in missing_builds(environment.site_packages, environment.torch).items():
            if self._wait(environment, [python, "-c", f"import {name}"], variables, log) != 0:
                raise SetupError(
                    f"{name} does not load beside the shared torch, and no index served {name} {version}; "
                    "add one that has it with UV_INDEX, or name another torch with --torch-from"
                )
        if self._wait(environment, [python, "-c", _CANARY], variables, log) != 0:
            raise SetupError(f"a plain forward pass fails, so the command shows nothing: {_message(_tail(log))}")
        mark.touch()


def _both(first: RunResult, second: RunResult) -> RunResult:
    """What a failure and the run after it show together."""
    if second.state not in (State.PASS, State.FAIL, State.CRASH):
        return second
    failed, failed_again = first.with_outcome("failed"), second.with_outcome("failed")
    if second.state is State.PASS or (failed and failed_again and failed.isdisjoint(failed_again)):
        what = min(failed, default="the command")
        return replace(first, state=State.NOT_RUN, reason=f"{what} is flaky: it failed, and then passed", reused=False)
    return replace(second, is_confirmed=True)


def load_run(path: Path, release: Release) -> RunResult | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored.pop("format") != FORMAT:
            return None
        stored.pop("inputs", None)  # The released versions listed the files that the command had read.
        stored |= {name: tuple(map(tuple, rows)) for name, rows in stored.items() if isinstance(rows, list)}
        return replace(RunResult(**stored), release=release, state=State(stored["state"]), reused=True)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _tail(log: Path) -> str:
    return logs.tail(log, _KEPT_OUTPUT_BYTES).decode(errors="replace")


def _message(text: str) -> str:
    marked = re.findall(r"(?m)^E {3,}(\S.*)", text)
    return (marked or text.strip().splitlines()[-1:] or [""])[0][:500]


def _as_users_paths(text: str, packages: ProjectPackages) -> str:
    """Name the user's own files in place of the built copies."""
    for site, source in packages.folders.items():

        def original(found: re.Match[str], source: Path = source) -> str:
            candidates = (source / layout / found[1] for layout in ("", "src", "python", "lib"))
            return next((str(path) for path in candidates if path.is_file()), found[0])

        if site != source:
            # pytest shortens paths, so only the end of the folder's name is certain.
            ending = re.escape("/".join(site.parts[-3:]))
            text = re.sub(rf'(?:(?<=")[^"\n]*|(?m:^)[^"\n]*)/{ending}/([^":\n]+)', original, text)
    return text
