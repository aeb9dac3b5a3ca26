"""Reads what the witness noted while a user's command ran, and decides what that shows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..states import State
from ..system import traces
from ..system.files import read_events
from ..system.processes import describe_exit

Input = tuple[str, str, Any]  # How the command used a path, the path, and what it found there.

_UNITTEST_SKIPPED_ALL = re.compile(r"Ran (\d+) tests? in \S+\s+OK \(skipped=\1\)|Ran 0 tests in \S+\s+OK")


def is_unchanged(use: str, path: str, found: Any) -> bool:
    now = traces.state(path) if use == "read" else traces.listing(path, only_tests=use == "collected")
    return bool(now == found)


@dataclass
class Observation:
    path: Path
    uses: dict[tuple[str, str], Any] = field(default_factory=dict)  # What each path held when it was first used.
    writes: set[str] = field(default_factory=set)
    tests: list[dict[str, Any]] = field(default_factory=list)
    sessions: int = 0
    whole_sessions: int = 0
    _read_bytes: int = 0

    def catch_up(self) -> bool:
        """Read new events, and tell whether a test has ended."""
        before = len(self.tests)
        events, self._read_bytes = read_events(self.path, self._read_bytes)
        for event in events:
            match event["event"]:
                case "read" | "listed" | "collected":
                    self.uses.setdefault((event["event"], event["path"]), event["state"])
                case "wrote":
                    self.writes.add(event["path"])
                case "session":
                    self.sessions += 1
                case "test":
                    self.tests.append(event)
                case "finished":
                    self.whole_sessions += not event["left"]
        return len(self.tests) > before

    def inputs(self, known: Collection[str]) -> list[Input]:
        """List what the result rests on, apart from the `known` files and the command's own outputs."""
        # uv links transformers into each new environment, which changes the ctime of its files.
        others = {*known, *self.writes, *(str(folder / "__init__.py") for folder in self.transformers)}
        return [(use, path, found) for (use, path), found in self.uses.items() if path not in others]

    def with_outcome(self, outcome: str) -> list[dict[str, Any]]:
        return [test for test in self.tests if test["outcome"] == outcome]

    @property
    def transformers(self) -> list[Path]:
        found = (path for (_, path), state in self.uses.items() if state and path.endswith("/transformers/__init__.py"))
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
        if self.sessions > self.whole_sessions and status == 0:
            return State.CRASH, "pytest ended before all of its tests had run"
        if self.sessions and self.whole_sessions and status in (0, 5) and not self.with_outcome("passed"):
            reasons = [re.sub(r"^Skipped: ", "", test["text"]) for test in self.with_outcome("skipped")]
            return State.NOT_RUN, f"every test was skipped: {reasons[0]}" if reasons else "pytest ran no test"
        if status:
            return State.FAIL, f"it {describe_exit(status)}"
        if not self.with_outcome("passed") and _UNITTEST_SKIPPED_ALL.search(output):
            return State.NOT_RUN, "unittest ran no test that was not skipped"
        if not self.transformers:
            return State.NOT_RUN, "it succeeded without importing the release's transformers"
        return State.PASS, ""
