"""Shows a run as it goes: bars on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from ...matrix.errors import SUCCESS
from ...matrix.record.results import RECORDED, Result
from ...matrix.releases import Release
from ...matrix.states import State
from .terminal import console, say


class Display:
    def __init__(self, releases: int) -> None:
        self._console, self._releases, self._finished = console(stderr=True), releases, 0
        self._is_live = sys.stderr.isatty() and self._console.is_interactive
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        self._bars = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._overall = self._bars.add_task("releases", total=releases, visible=releases > 1)
        self._tasks: dict[Release, TaskID] = {}
        self._start, self._measured = time.monotonic(), 0
        self._errors: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def shown(self) -> Iterator["Display"]:
        with self._bars if self._is_live else nullcontext():
            yield self

    def notice(self, message: str) -> None:
        say(message, to=self._console)

    def stage(self, release: Release, name: str) -> None:
        if release not in self._tasks:
            self._tasks[release] = self._bars.add_task("", total=None)
        self._bars.update(self._tasks[release], description=f"{release}: {name}")
        if not self._is_live and name != "preparing":
            self.notice(f"{release}: {name}")

    def progress(self, release: Release, done: int, total: int) -> None:
        self._bars.update(self._tasks[release], completed=done, total=total or None)

    def finished(self, result: Result) -> None:
        is_well, words = result.status == SUCCESS, summary(result)
        self.ended(result.release, words, is_well=is_well, error=result.error, log=result.log, is_reused=result.reused)

    def ended(
        self, release: Release, summary: str, *, is_well: bool, error: str = "", log: str = "", is_reused: bool = False
    ) -> None:
        with self._lock:
            self._finished += 1
            self._bars.remove_task(self._tasks.pop(release))
            self._bars.advance(self._overall)
            self._measured += not is_reused
            line = f"[{self._finished}/{self._releases}] {release}: {summary}"
            if self._measured and (left := self._releases - self._finished):
                line += f"; about {_duration((time.monotonic() - self._start) / self._measured * left)} left"
            say(line, "" if is_well else "red", to=self._console)
            # An unreachable index is one problem, however many releases it stops.
            if error and error not in self._errors:
                self._errors.add(error)
                say(f"error: {error}" + (f"\n  log: {log}" if log else ""), "red", to=self._console)


def _duration(seconds: float) -> str:
    return f"{max(round(seconds), 1)} s" if seconds < 90 else f"{round(seconds / 60)} min"


def summary(result: Result) -> str:
    if result.error:
        return str(next(iter(result.features.values()), State.NOT_RUN))
    counts = Counter(verdict.state for verdict in result.verdicts if verdict.test != RECORDED)
    recorded = len({verdict.feature for verdict in result.verdicts if verdict.test == RECORDED})
    if recorded and not counts:
        return RECORDED
    tests = ", ".join(f"{counts[state]} {state}" for state in State if counts[state]) or "no tests"
    tests = f"{tests} (reused)" if result.reused else f"{tests} in {result.seconds:g} s"
    return f"{tests}; {recorded} features {RECORDED}" if recorded else tests
