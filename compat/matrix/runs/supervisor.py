"""Runs pytest in one environment until every test has an outcome, whatever the tests do."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..environments.context import RunContext
from ..environments.environments import Environment
from ..environments.installed import Installed
from ..environments.launcher import Process
from ..errors import InputError, SetupError
from ..logins import redact
from ..system.files import write_atomically
from ..system.logs import writing_to
from ..system.processes import POLL_SECONDS, describe_exit
from .journal import Journal

# Importing torch from a cold disk on a busy machine can take minutes.
STARTUP_SECONDS = 600.0

_PYTEST_USAGE_ERROR = 4
_SUITE_FILE = re.compile(r"(?:[^-:][^:]*/)?(test_\w+\.py(?:::.*)?)")


@dataclass
class Supervisor:
    environment: Environment | Installed
    context: RunContext
    folder: Path
    workers: int
    pytest_arguments: Sequence[str]
    on_progress: Callable[[int, int], None]
    without: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Features to leave out, each with its files.
    more_orders: Mapping[str, object] = field(default_factory=dict)

    program = "pytest"

    @property
    def log(self) -> Path:
        return self.folder / "pytest.log"

    def run(self) -> Journal:
        journal = Journal(self.folder / "journal.jsonl")
        journal.path.touch()
        try:
            return self._run_to_the_end(journal)
        finally:  # A model's own code may raise an error with a login.
            write_atomically(journal.path, redact(journal.path.read_text(errors="replace")).encode())

    def _run_to_the_end(self, journal: Journal) -> Journal:
        while True:
            finished, journal.postponed = set(journal.outcomes), 0
            ending = self._attempt(journal)
            if not journal.processes:
                raise SetupError(f"{self.program} {ending} before it could check the environment: {self._last_words()}")
            if journal.planned is None:
                outcome = "timeout" if ending == "hung" else "crash"
                journal.uncollected.append({"path": "the suite", "outcome": outcome, "detail": f"pytest {ending}"})
            outcomes = {new["outcome"] for test, new in journal.outcomes.items() if test not in finished}
            # Otherwise pytest stopped by its own choice, as after -x, and would again.
            if not journal.remaining or not (journal.postponed or outcomes & {"crash", "timeout"}):
                return journal

    def _attempt(self, journal: Journal) -> str:
        """Run pytest once on the tests that have no outcome, and say how it ended."""
        orders = {
            "journal": str(journal.path),
            "finished": list(journal.outcomes),
            "filtered": bool(self.pytest_arguments),
            "without": self.without,
            "supervisor": os.getpid(),
            "emulator": self.context.settings.emulator and str(self.context.settings.emulator),
            **self.more_orders,
        }
        (self.folder / "orders.json").write_text(json.dumps(orders))
        with (
            writing_to(self.log) as log,
            self.context.launcher.start(
                self.environment, self._command(), cwd=Path.cwd(), env=self._variables(), output=log
            ) as process,
        ):
            hung, status = self._watch(process, journal), process.poll() or 0
        journal.catch_up()
        if hung is not None:
            for test in hung:
                journal.finish(
                    test, {"outcome": "timeout", "detail": f"no result in {self.context.settings.timeout:g} s"}
                )
            journal.running.clear()  # Those on other workers are not to blame, and run again.
            return "hung"
        if status == _PYTEST_USAGE_ERROR and self.pytest_arguments and not journal.running:
            raise InputError(f"pytest refused its arguments: {self._last_words()}")
        ending = describe_exit(status)
        for test in list(journal.running):
            journal.finish(test, {"outcome": "crash", "detail": f"the process {ending} in the middle of the test"})
        return ending

    def _watch(self, process: Process, journal: Journal) -> list[str] | None:
        """Wait for the process to end. If it hangs instead, return the tests that did."""
        started: dict[str, float] = {}
        last_event = time.monotonic()
        while process.poll() is None:
            time.sleep(POLL_SECONDS)
            self.context.children.check_cancelled()
            now = time.monotonic()
            if journal.catch_up():
                last_event = now
                self.on_progress(len(journal.outcomes), len(journal.planned or ()))
            started = {test: started.get(test, now) for test in journal.running}
            overdue = [test for test, start in started.items() if now - start > self.context.settings.timeout]
            if overdue or (not started and now - last_event > max(STARTUP_SECONDS, self.context.settings.timeout)):
                return overdue
        return None

    def _command(self) -> list[str | Path]:
        suite = self.environment.code / "kvcompat" / "suite"
        command = [*self.environment.pytest, "-p", "kvcompat.suite.harness"]
        command += [f"--config-file={suite / 'pytest.ini'}", f"--rootdir={suite}", f"--confcutdir={suite}"]
        command += [f"--basetemp={self.folder / 'tmp'}"]
        if self.environment.has_xdist:
            command.append("--max-worker-restart=0")
            command += [f"--numprocesses={self.workers}"] if self.workers > 1 else []
        return [*command, *_with_suite_paths(self.pytest_arguments, suite)]

    def _variables(self) -> dict[str, str]:
        return {
            **self.environment.variables("PYTHON", "HYPOTHESIS_", "KVCOMPAT_", "TORCH_ALLOW_TF32"),
            "KVCOMPAT_ORDERS": str(self.folder / "orders.json"),
            "KVCOMPAT_DEVICE": self.context.settings.device,
            "HYPOTHESIS_STORAGE_DIRECTORY": str(self.folder / "hypothesis"),
            "PYTHONHASHSEED": "0",
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "NVIDIA_TF32_OVERRIDE": "0",  # TF32 rounds by more than the oracles allow.
            "OMP_NUM_THREADS": "1",  # The models are tiny, and other releases need the cores.
        }

    def _last_words(self) -> str:
        lines = [line.strip() for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        errors = [line for line in lines if re.search(r"error\b", line, re.IGNORECASE)]
        return (errors or lines or ["it printed nothing"])[-1]


def _with_suite_paths(arguments: Sequence[str], suite: Path) -> list[str]:
    """Point the names of test files at the copy that runs. Without any, name the whole suite."""
    translated, has_file = [], False
    arguments = [part for whole in arguments for part in _split_path_option(whole)]
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        file = _SUITE_FILE.fullmatch(argument)
        if file is None or previous in ("-k", "-m"):
            translated.append(argument)
        elif previous == "--deselect":
            translated.append(file[1])
        else:
            translated.append(str(suite / file[1]))
            has_file |= previous != "--ignore"
    return translated if has_file else [str(suite), *translated]


def _split_path_option(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith(("--ignore=", "--deselect=")) else [argument]
