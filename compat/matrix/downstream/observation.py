"""Reads what the witness noted while a user's command ran, and decides what that shows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..states import State
from ..system import traces
from ..system.files import digest, read_events
from ..system.processes import describe_exit
from .endings import Endings
from .project import data_states

Input = tuple[str, str, Any]  # How the command used a path, the path, and what it found there.

_PYTEST_RAN_NOTHING = 5


def is_unchanged(use: str, path: str, found: Any) -> bool:
    if use == "data":
        return bool(data_input(Path(path), *found[:2])[2] == found)
    return bool(traces.found_by(use, path) == found)


def data_input(folder: Path, is_project: bool, outputs: Collection[str]) -> Input:
    """For a command such as `make`, which reads unseen: the files of the folder that the command did not write."""
    states = {path: state for path, state in data_states(folder, is_project=is_project).items() if path not in outputs}
    return "data", str(folder), [is_project, sorted(outputs), digest(states)]


@dataclass
class Observation:
    path: Path
    uses: dict[tuple[str, str], Any] = field(default_factory=dict)  # What each path held when it was first used.
    writes: set[str] = field(default_factory=set)
    tests: list[dict[str, Any]] = field(default_factory=list)
    sessions: int = 0
    whole_sessions: int = 0
    _read_bytes: int = 0
    raised: list[str] = field(default_factory=list)  # Errors that ended pytest before its session.
    session_status: int = 0
    deprecations: set[tuple[str, int, str]] = field(default_factory=set)
    homes: tuple[str, ...] = ()  # The user's own folders.

    def __post_init__(self) -> None:
        self.endings = Endings(self.path)

    def catch_up(self) -> bool:
        """Read new events, and tell whether a test has ended."""
        before = len(self.tests)
        events, self._read_bytes = read_events(self.path, self._read_bytes)
        for event in events:
            self.endings.hear(event)
            match event["event"]:
                case "read" | "listed" | "collected" | "looked":
                    self.uses.setdefault((event["event"], event["path"]), event["state"])
                case "wrote":
                    self.writes.add(event["path"])
                case "session":
                    self.sessions += 1
                case "test":
                    self.tests.append(event)
                case "finished":
                    self.whole_sessions += not event["left"]
                    if event.get("status", 0) not in (0, _PYTEST_RAN_NOTHING):
                        self.session_status = event["status"]
                case "raised":
                    self.raised.append(event["text"])
                case "deprecation":
                    self.deprecations.add((event["path"], event["line"], event["message"]))
        return len(self.tests) > before

    def inputs(self, known: Collection[str]) -> list[Input]:
        """List what the result rests on, apart from the `known` files and the command's own outputs."""
        # uv links transformers into each new environment, which changes the ctime of its files.
        others = {*known, *self.writes, *(str(folder / "__init__.py") for folder in self.transformers)}
        inputs = [(use, path, found) for (use, path), found in self.uses.items() if path not in others]
        # A file that the command makes where it is missing, such as a golden one, is read from then on.
        made = [
            path for path in self.writes if self.uses.get(("looked", path)) is False and path.startswith(self.homes)
        ]
        return [*inputs, *(("read", path, traces.state(path)) for path in sorted(made))]

    def with_outcome(self, outcome: str) -> list[dict[str, Any]]:
        return [test for test in self.tests if test["outcome"] == outcome]

    @property
    def failures(self) -> list[str]:
        uncaught = [python.uncaught for python in self.endings.failed() if python.uncaught]
        return [test["text"] for test in self.with_outcome("failed")] or self.raised or uncaught

    @property
    def transformers(self) -> list[Path]:
        read = (path for (use, path), state in self.uses.items() if use == "read" and state)
        found = (path for path in read if path.endswith("/transformers/__init__.py"))
        # Libraries have folders of that name too.
        return [Path(path).parent for path in found if Path(path).with_name("modeling_utils.py").exists()]

    def judge(self, status: int, output: str, site_packages: Path) -> tuple[State, str]:
        """Exit status 0 is a pass only if the command reached the release, and its tests all ran."""
        for path in self.transformers:
            if path.parent.resolve() != site_packages.resolve():
                return State.NOT_RUN, f"it imported the transformers in {path}, and not the release's"
        if status < 0:
            return State.CRASH, f"it {describe_exit(status)}"
        if self.with_outcome("failed"):
            return State.FAIL, "a test failed"
        if (self.raised or self.endings.failed()) and status == 0:
            return State.FAIL, "it ended in an error, which its exit status hides"
        if self.sessions > self.whole_sessions and status == 0:
            return State.CRASH, "it ended before all of its tests had run"
        if self.endings.has_vanished and status == 0:
            return State.CRASH, "one of its Pythons crashed, which its exit status hides"
        if self.session_status and status == 0:
            return State.FAIL, f"pytest {describe_exit(self.session_status)}"
        if self.whole_sessions and status in (0, _PYTEST_RAN_NOTHING) and not self.with_outcome("passed"):
            reasons = [re.sub(r"^Skipped: ", "", test["text"]) for test in self.with_outcome("skipped")]
            return State.NOT_RUN, f"every test was skipped: {reasons[0]}" if reasons else "no test ran and passed"
        if status:
            return State.FAIL, f"it {describe_exit(status)}"
        if not self.transformers:
            return State.NOT_RUN, "it succeeded without importing the release's transformers"
        return State.PASS, ""
