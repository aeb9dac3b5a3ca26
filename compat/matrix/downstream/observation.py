"""Reads what the monitor noted while a user's command ran, and decides what that shows."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..states import State
from ..system.files import read_events
from ..system.processes import describe_exit
from .endings import Endings

_PYTEST_RAN_NOTHING = 5


@dataclass
class Observation:
    path: Path
    transformers: set[Path] = field(default_factory=set)  # Each copy that was imported.
    tests: list[dict[str, Any]] = field(default_factory=list)
    sessions: int = 0
    whole_sessions: int = 0
    _read_bytes: int = 0
    raised: list[str] = field(default_factory=list)  # Errors that ended pytest before its session.
    session_status: int = 0
    deprecations: set[tuple[str, int, str]] = field(default_factory=set)
    uses_models: bool = False
    needs_fresh_start: bool = False  # It set a variable that torch, imported before the fork, never saw.

    def __post_init__(self) -> None:
        self.endings = Endings(self.path)

    def catch_up(self) -> bool:
        """Read new events, and tell whether a test has ended."""
        before = len(self.tests)
        events, self._read_bytes = read_events(self.path, self._read_bytes)
        for event in events:
            self.endings.hear(event)
            match event["event"]:
                case "imported":
                    self.transformers.add(Path(event["path"]))
                case "needs-fresh-start":
                    self.needs_fresh_start = True
                case "uses-models":
                    self.uses_models = True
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

    def with_outcome(self, outcome: str) -> list[dict[str, Any]]:
        return [test for test in self.tests if test["outcome"] == outcome]

    @property
    def failures(self) -> list[str]:
        uncaught = [python.uncaught for python in self.endings.failed() if python.uncaught]
        return [test["text"] for test in self.with_outcome("failed")] or self.raised or uncaught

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
