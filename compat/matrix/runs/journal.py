"""Reads the journal that the suite's harness keeps: one JSON event on each line."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..system.files import read_events


@dataclass
class Journal:
    """What the test processes of one release have reported so far."""

    path: Path
    processes: dict[int, dict[str, Any]] = field(default_factory=dict)  # What each one found itself to be.
    planned: dict[str, str | None] | None = None  # The feature of each test.
    uncollected: list[dict[str, Any]] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    outcomes: dict[str, dict[str, Any]] = field(default_factory=dict)
    postponed: int = 0  # Tests that the last process left for the next, since a CUDA error had ruined it.
    _read_bytes: int = 0

    def catch_up(self) -> bool:
        """Read new events, and tell whether there were any."""
        events, self._read_bytes = read_events(self.path, self._read_bytes)
        for event in events:
            self._apply(event)
        return bool(events)

    def _apply(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "ready":
                self.processes[event["pid"]] = event
            case "plan":
                self.planned = {**(self.planned or {}), **event["tests"]}
            case "uncollected" if event["path"] not in [known["path"] for known in self.uncollected]:
                self.uncollected.append(event)
            case "ruined":
                self.postponed = len(self.remaining)
            case "start":
                self.running.append(event["test"])
            case "finish":
                self.finish(event["test"], event)

    def finish(self, test: str, outcome: dict[str, Any]) -> None:
        if test in self.running:
            self.running.remove(test)
        # A second report of a test may make it worse, never better.
        if test not in self.outcomes or self.outcomes[test]["outcome"] == "passed":
            self.outcomes[test] = outcome

    @property
    def remaining(self) -> list[str]:
        return [test for test in self.planned or () if test not in self.outcomes]
