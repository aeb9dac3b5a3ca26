"""Runs a user's command on one release after another, and remembers each result while nothing changes."""

import json
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..environments.environments import Environment, Environments
from ..environments.execute import find_program
from ..environments.launcher import Launcher
from ..errors import InputError, KvcompatError, SetupError
from ..record.snapshot import judging_code
from ..releases import Release
from ..states import State
from ..system.files import digest, write_atomically
from ..system.processes import POLL_SECONDS, Children
from ..system.settings import Settings
from ..system.store import Store
from ..system.traces import state as file_state
from .observation import Input, Observation, is_unchanged
from .packages import Gatherer, Packages
from .project import command_files, content, named_files

FORMAT = 2

_KEPT_OUTPUT_BYTES = 200_000
_CANARY = "from kvcompat.suite.canary import examine; raise SystemExit(examine()['error'] or 0)"
# These differ between terminals and CI jobs. Any other variable may be an input of the command.
_INCIDENTAL = re.compile(
    r"_|COLUMNS|LINES|OLDPWD|SHLVL|STY|WINDOWID|(DBUS|GITHUB|ITERM|KVCOMPAT|RUNNER|SSH|TERM|TMUX|VSCODE|XDG_SESSION).*"
)


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    root: Path | None = None  # The project to install.
    packages: Sequence[tuple[str, Path]] = ()  # Each with the folder that a path in it starts from.
    folder: Path = Path()  # Where the command runs.


@dataclass(frozen=True)
class Trial:
    release: Release
    state: State
    reason: str = ""
    output: str = ""  # Of the first test that failed, or else the end of what the command printed.
    tests: tuple[tuple[str, str, str], ...] = ()  # Each pytest test's name, outcome and message.
    commit: str = ""
    log: str = ""
    reused: bool = False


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
        self._environments, self._launcher, self._notify = environments, launcher, notify
        self._folder = job.folder.absolute()
        self._code = {path: content(path) for path in command_files(job.root, job.command, self._folder)}
        self._packages: Packages | KvcompatError | None = None
        self._lock, self._judging_code = threading.Lock(), judging_code()

    def run(self, release: Release, on_stage: Callable[[str], None], *, fresh: bool = False) -> Trial:
        """Raises InputError where going on with other releases is of no use."""
        try:
            packages = self._gathered(release)
            environment = self._environments.prepare(release, lambda: on_stage("installing"), packages.needs)
            path = self._store.folder("trials") / f"{release}-{self._key(environment, packages)}.json"
            if stored := None if fresh else _load(path, release):
                return stored
            on_stage("testing")
            try:
                trial, inputs = self._try(environment, packages)
            except SetupError:
                path.unlink(missing_ok=True)
                raise
        except (SetupError, OSError) as error:
            return Trial(release, State.ENVIRONMENT_ERROR, str(error))
        # A crash or a hang may come from the machine's load or memory, so it is always tried again.
        if trial.state in (State.PASS, State.FAIL):
            stored_form = {**asdict(trial), "format": FORMAT, "release": str(release), "inputs": inputs}
            write_atomically(path, json.dumps(stored_form).encode())
        else:
            path.unlink(missing_ok=True)
        return trial

    def _gathered(self, release: Release) -> Packages:
        torch = self._environments.torch(release)
        with self._lock:
            if self._packages is None:
                gatherer = Gatherer(self._store, self._environments.installer, torch, self._notify)
                try:
                    self._packages = gatherer.gather(self._job.root, self._job.packages)
                except KvcompatError as error:
                    self._packages = error
        if isinstance(self._packages, KvcompatError):
            raise self._packages
        return self._packages

    def _key(self, environment: Environment, packages: Packages) -> str:
        variables = {name: value for name, value in os.environ.items() if not _INCIDENTAL.fullmatch(name)}
        variables.pop("PYTEST_CURRENT_TEST", None)
        tool = self._environments.snapshot.name, self._judging_code, self._settings.device
        command = list(self._job.command), self._folder, variables
        return digest(environment.folder, tool, command, packages.content, list(self._code.items()))

    def _try(self, environment: Environment, packages: Packages) -> tuple[Trial, list[Input]]:
        folder = self._store.new_folder("runs", prefix=f"{environment.release}-")
        observation, log = Observation(folder / "witness.jsonl"), folder / "output.log"
        observation.path.touch()
        variables = self._variables(environment, packages, folder)
        program = find_program(self._job.command[0], environment, variables["PATH"], self._folder)
        # A shell or C code may read these unseen. One that changes meanwhile is the command's output.
        named = [("read", str(path), file_state(str(path))) for path in named_files(self._job.command, self._folder)]
        status = self._wait(environment, [program, *self._job.command[1:]], variables, log, observation)
        if changed := [path for path, before in self._code.items() if content(path) != before]:
            raise InputError(f"{changed[0]} changed during the run, so the results would be of different code")
        if not environment.is_intact():
            raise SetupError("the environment changed while the command ran; the next run builds it again")
        if status is None:
            state, reason = State.TIMEOUT, f"no result in {self._settings.timeout:g} s; --timeout allows more"
        else:
            state, reason = observation.judge(status, _tail(log), environment.site_packages)
        if state in (State.FAIL, State.CRASH):
            self._check_environment(environment)
        failed = observation.with_outcome("failed")
        output = _as_users_paths(failed[0]["text"] if failed else _tail(log), packages)
        tests = tuple((test["test"], test["outcome"], _message(test["text"])) for test in observation.tests)
        trial = Trial(environment.release, state, reason, output, tests, environment.commit, str(log))
        observation.uses |= {(use, path): found for use, path, found in named if is_unchanged(use, path, found)}
        return trial, observation.inputs(known=set(map(str, self._code)))

    def _variables(self, environment: Environment, packages: Packages, folder: Path) -> dict[str, str]:
        variables = environment.variables("KVCOMPAT_")
        shared = [place for place in environment.torch.interpreter.search_path if str(place).endswith("-packages")]
        unwatched = [f"{place}/" for place in (self._store.root, *shared)]
        homes = [f"{place}/" for place in (self._folder, self._job.root) if place]
        if self._settings.jobs > 1:
            variables.setdefault("OMP_NUM_THREADS", "1")  # Other releases need the cores.
        scripts = [str(site / "bin") for site, source in packages.folders.items() if site != source]
        return {
            **variables,
            "PATH": os.pathsep.join([*scripts, variables["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [variables["PYTHONPATH"], os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_PLUGINS": "kvcompat.matrix.inside.pytest_witness",
            # Releases run side by side, and `--lf` must not choose the tests.
            "PYTEST_ADDOPTS": shlex.join(["-o", f"cache_dir={folder / 'pytest'}"]),
            "KVCOMPAT_DEVICE": self._settings.device,
            "KVCOMPAT_WITNESS": str(folder / "witness.jsonl"),
            "KVCOMPAT_STARTUP": (
                f"import site; site.addsitedir({str(environment.code)!a}); "
                "from kvcompat.matrix.inside.witness import watch; "
                f"watch({list(map(str, packages.folders))!a}, {unwatched!a}, {homes!a})"
            ),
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
                if observation and observation.catch_up():
                    deadline = time.monotonic() + self._settings.timeout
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
        if self._wait(environment, [environment.folder / "bin" / "python", "-c", _CANARY], variables, log) != 0:
            raise SetupError(f"a plain forward pass fails, so the command shows nothing: {_message(_tail(log))}")
        mark.touch()


def _load(path: Path, release: Release) -> Trial | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored.pop("format") != FORMAT or not all(is_unchanged(*used) for used in stored.pop("inputs")):
            return None
        tests = tuple(map(tuple, stored["tests"]))
        return replace(Trial(**stored), release=release, state=State(stored["state"]), tests=tests, reused=True)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _tail(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - _KEPT_OUTPUT_BYTES, 0))
        return stream.read().decode(errors="replace")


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
