"""Runs a user's command on one release after another, and remembers each result while nothing changes."""

import json
import os
import re
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..environments.companions import missing_builds
from ..environments.environments import Environment, Environments
from ..environments.execute import find_program
from ..environments.launcher import Launcher
from ..errors import InputError, SetupError
from ..record.snapshot import judging_code
from ..releases import Release
from ..states import State
from ..system import logs
from ..system.files import digest, write_atomically
from ..system.processes import POLL_SECONDS, Children
from ..system.settings import Settings
from ..system.store import Store
from ..system.traces import listing
from ..system.traces import state as file_state
from .installation import Installation, Installations, RuledOutError
from .job import Job
from .mishaps import find_mishap
from .observation import Input, Observation, data_input, is_unchanged
from .packages import Packages
from .project import command_files, content, data_states, named_files

__all__ = ["FORMAT", "Job", "Trial", "Trials"]

FORMAT = 2

_KEPT_OUTPUT_BYTES = 200_000
_CANARY = "from kvcompat.suite.canary import examine; raise SystemExit(examine()['error'] or 0)"
# These differ between terminals and CI jobs. Any other variable may be an input of the command.
_INCIDENTAL = re.compile(
    r"_|COLUMNS|LINES|OLDPWD|SHLVL|STY|WINDOWID|(DBUS|GITHUB|ITERM|KVCOMPAT|RUNNER|SSH|TERM|TMUX|VSCODE|XDG_SESSION).*"
)


@dataclass(frozen=True)
class Trial:
    release: Release
    state: State
    reason: str = ""
    output: str = ""  # Of the first test that failed, or else the end of what the command printed.
    tests: tuple[tuple[str, str, str], ...] = ()  # Each test's name, outcome and message.
    commit: str = ""
    log: str = ""
    reused: bool = False
    is_confirmed: bool = False  # It failed twice.
    deprecations: tuple[tuple[str, int, str], ...] = ()  # Each with the user's file and line.
    caps: tuple[tuple[str, str], ...] = ()  # As `Installation` gives these two.
    moved: tuple[tuple[str, str, str], ...] = ()

    def with_outcome(self, outcome: str) -> set[str]:
        return {name for name, found, _ in self.tests if found == outcome}

    @property
    def skipped(self) -> set[str]:
        return self.with_outcome("skipped") | self.with_outcome("xfailed")

    @property
    def needs_confirming(self) -> bool:
        return self.state in (State.FAIL, State.CRASH) and not self.is_confirmed


class Trials:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        store: Store,
        children: Children,
        environments: Environments,
        launcher: Launcher,
        notify: Callable[[str], None],
    ) -> None:
        self._job, self._settings, self._store, self._children = job, settings, store, children
        self._environments, self._launcher = environments, launcher
        self._folder = job.folder.absolute()
        self._code = {path: content(path) for path in command_files(job.root, job.command, self._folder)}
        self._installations = Installations(job, store, environments, notify)
        self._judging_code = judging_code()
        if not job.takes_pytest_variables and os.environ.get("PYTEST_ADDOPTS"):
            notify("PYTEST_ADDOPTS is not used here; put its options into the command in matrix.toml")

    def run(self, release: Release, on_stage: Callable[[str], None], *, fresh: bool = False) -> Trial:
        """Raises InputError where going on with other releases is of no use."""
        return self._run(release, on_stage, fresh=fresh)

    def confirm(self, trial: Trial, on_stage: Callable[[str], None]) -> Trial:
        """Run a failure again, before it narrows a range."""
        return self._run(trial.release, on_stage, fresh=True, earlier=trial) if trial.needs_confirming else trial

    def _run(
        self, release: Release, on_stage: Callable[[str], None], *, fresh: bool, earlier: Trial | None = None
    ) -> Trial:
        try:
            installation = self._installations.prepare(release, lambda: on_stage("installing"))
            path = self._store.folder("trials") / f"{release}-{self._key(installation)}.json"
            if stored := None if fresh else _load(path, release):
                return stored
            on_stage("testing")
            try:
                trial, inputs = self._try(installation)
                if trial.state is State.ENVIRONMENT_ERROR:  # A mishap may be over by now.
                    trial, inputs = self._try(installation)
            except SetupError:
                path.unlink(missing_ok=True)
                raise
        except RuledOutError as error:
            return Trial(release, State.ABSENT, str(error))
        except (SetupError, OSError) as error:
            return Trial(release, State.ENVIRONMENT_ERROR, str(error))
        if earlier:
            trial = _both(earlier, trial)
        # A crash or a hang may come from the machine's load or memory, so it is always tried again.
        if trial.state in (State.PASS, State.FAIL):
            stored_form = {**asdict(trial), "format": FORMAT, "release": str(release), "inputs": inputs}
            write_atomically(path, json.dumps(stored_form).encode())
        else:
            path.unlink(missing_ok=True)
        return trial

    def _key(self, installation: Installation) -> str:
        names = [name for name in os.environ if not _INCIDENTAL.fullmatch(name) and name != "PYTEST_CURRENT_TEST"]
        tool = self._environments.snapshot.name, self._judging_code, self._settings.device
        variables = {name: os.environ[name] for name in names}
        has_options = self._job.takes_pytest_variables and any(name.startswith("PYTEST_") for name in names)
        command = list(self._job.command), self._folder, variables, has_options
        folder, packages = installation.environment.folder, installation.packages
        return digest(folder, tool, command, packages.content, packages.caps, list(self._code.items()))

    def _try(self, installation: Installation) -> tuple[Trial, list[Input]]:
        environment, packages = installation.environment, installation.packages
        folder = self._store.new_folder("runs", prefix=f"{environment.release}-")
        homes = tuple(f"{place}/" for place in (self._folder, self._job.root) if place)
        observation, log = Observation(folder / "witness.jsonl", homes=homes), folder / "output.log"
        observation.path.touch()
        variables = self._variables(installation, observation)
        program = find_program(self._job.command[0], environment, variables["PATH"], self._folder)
        unseen = self._note_unseen_inputs(is_python=program.parent == environment.folder / "bin")
        status = self._wait(environment, [program, *self._job.command[1:]], variables, log, observation)
        if changed := [path for path, before in self._code.items() if content(path) != before]:
            raise InputError(f"{changed[0]} changed during the run, so the results would be of different code")
        if not environment.is_intact():
            raise SetupError("the environment changed while the command ran; the next run builds it again")
        output = _tail(log)
        failures = observation.failures or [output]
        state, reason = self._judge(status, observation, failures, output, environment)
        trial = Trial(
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
        )
        return trial, [*observation.inputs(known=set(map(str, self._code))), *unseen()]

    def _note_unseen_inputs(self, *, is_python: bool) -> Callable[[], list[Input]]:
        """A shell or C code reads files unseen. Those that change before the second call are the command's outputs."""
        named = [("read", str(path), file_state(str(path))) for path in named_files(self._job.command, self._folder)]
        folder, is_project = self._job.root or self._folder, self._job.root is not None
        before = {} if is_python else data_states(folder, is_project=is_project)

        def unchanged() -> list[Input]:
            inputs: list[Input] = [used for used in named if Path(used[1]) not in self._code and is_unchanged(*used)]
            if not is_python:
                after = data_states(folder, is_project=is_project)
                inputs.append(data_input(folder, is_project, {at for at in after if after[at] != before.get(at)}))
                inputs.append(("listed", str(folder), listing(str(folder))))  # What git ignores is there too.
            return inputs

        return unchanged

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
            if mishap := find_mishap(status, failures, output, has_vanished=observation.endings.has_vanished):
                return State.ENVIRONMENT_ERROR, mishap
            self._check_environment(environment)
        return state, reason

    def _variables(self, installation: Installation, observation: Observation) -> dict[str, str]:
        search_path = installation.environment.torch.interpreter.search_path
        shared = [place for place in search_path if str(place).endswith("-packages")]
        unwatched = [f"{place}/" for place in (self._store.root, *shared)]
        variables = installation.variables("watch", unwatched, list(observation.homes))
        if self._settings.jobs > 1:
            variables.setdefault("OMP_NUM_THREADS", "1")  # Other releases need the cores.
        plugins = ["kvcompat.matrix.inside.pytest_witness", variables.get("PYTEST_PLUGINS")]
        # Releases run side by side, and `--lf` must not choose the tests.
        own_cache = shlex.join(["-o", f"cache_dir={observation.path.with_name('pytest')}"])
        return {
            **variables,
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",  # Its trace tells a crash from a kill.
            "PYTEST_PLUGINS": ",".join(filter(None, plugins)),
            "PYTEST_ADDOPTS": f"{variables.get('PYTEST_ADDOPTS', '')} {own_cache}".strip(),
            "KVCOMPAT_DEVICE": self._settings.device,
            "KVCOMPAT_WITNESS": str(observation.path),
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
            log.open("ab") as out,
            self._launcher.start(environment, command, cwd=cwd, env=variables, output=out) as run,
        ):
            deadline = time.monotonic() + self._settings.timeout
            while (status := run.poll()) is None and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 4)
                self._children.check_cancelled()
                logs.cap(log)
                if observation and observation.catch_up():
                    deadline = time.monotonic() + self._settings.timeout
        logs.cap(log)
        self._children.check_cancelled()
        if observation:
            observation.catch_up()
        return status

    def _check_environment(self, environment: Environment) -> None:
        """A failure counts against a release only if a plain forward pass works there."""
        mark = self._store.folder("sound") / digest(environment.folder, self._settings.device)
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


def _both(first: Trial, second: Trial) -> Trial:
    """What a failure and the run after it show together."""
    if second.state not in (State.PASS, State.FAIL, State.CRASH):
        return second
    failed, failed_again = first.with_outcome("failed"), second.with_outcome("failed")
    if second.state is State.PASS or (failed and failed_again and failed.isdisjoint(failed_again)):
        what = min(failed, default="the command")
        return replace(first, state=State.NOT_RUN, reason=f"{what} is flaky: it failed, and then passed", reused=False)
    return replace(second, is_confirmed=True)


def _load(path: Path, release: Release) -> Trial | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored.pop("format") != FORMAT or not all(is_unchanged(*used) for used in stored.pop("inputs")):
            return None
        stored |= {name: tuple(map(tuple, rows)) for name, rows in stored.items() if isinstance(rows, list)}
        return replace(Trial(**stored), release=release, state=State(stored["state"]), reused=True)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _tail(log: Path) -> str:
    return logs.tail(log, _KEPT_OUTPUT_BYTES).decode(errors="replace")


def _message(text: str) -> str:
    marked = re.findall(r"(?m)^E {3,}(\S.*)", text)
    return (marked or text.strip().splitlines()[-1:] or [""])[0][:500]


def _as_users_paths(text: str, packages: Packages) -> str:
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
