"""How each Python of a user's command ended."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Python:
    status_file: Path
    is_nested: bool  # Another Python started it.
    is_inline: bool  # Its program came after -c.
    is_quiet: bool  # Its errors go to /dev/null.
    reached_transformers: bool = False
    ran_tests: bool = False
    uncaught: str = ""
    noted_status: int | None = None

    @property
    def status(self) -> int | None:
        """None if it was killed or crashed."""
        written = self.status_file.read_bytes() if self.status_file.exists() else b""
        return written[-1] if written else self.noted_status

    @property
    def has_failed(self) -> bool:
        return bool(self.uncaught or (self.status and not self.ran_tests))  # Tests speak for themselves.


@dataclass
class Endings:
    log: Path
    _all: list[Python] = field(default_factory=list)
    _by_pid: dict[int, Python] = field(default_factory=dict)

    def hear(self, event: dict[str, Any]) -> None:
        if event["event"] == "started":
            status_file = Path(f"{self.log}.{event['pid']}")
            self._by_pid[event["pid"]] = Python(status_file, event["is_nested"], event["is_inline"], event["is_quiet"])
            self._all.append(self._by_pid[event["pid"]])
        if (python := self._by_pid.get(event.get("pid", 0))) is None:
            return
        match event["event"]:
            case "imported":
                python.reached_transformers = True
            case "session":
                python.ran_tests = True
            case "uncaught":
                python.uncaught = event["text"]
            case "ended":
                python.noted_status = event["status"]

    def _judged(self) -> list[Python]:
        """What a test or the user's own code starts may be meant to fail. A mere driver is like a shell."""
        involved = [python for python in self._all if python.reached_transformers or python.ran_tests]
        return [python for python in involved if not python.is_nested] or involved

    def failed(self) -> list[Python]:
        """A line after -c that fails without a word, and that others follow, only asks what the release has."""
        judged = self._judged()
        return [
            python
            for python in judged
            if python.has_failed
            and not (python.is_inline and (python.is_quiet or not python.uncaught) and python is not judged[-1])
        ]

    @property
    def has_vanished(self) -> bool:
        return any(python.status is None for python in self._judged())
