"""The pytest plugin for a user's own tests, whose exit status is no more evidence than the suite's."""

from pathlib import Path

import pytest

from ..system.traces import listing
from .witness import note

_MAX_TEXT = 20_000


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # Under pytest-xdist the controller hears of every test.
        config.pluginmanager.register(_Reporter())


@pytest.hookimpl(optionalhook=True, tryfirst=True)  # It came with pytest 8.
def pytest_collect_directory(path: Path) -> None:
    note("collected", path=str(path), state=listing(str(path), only_tests=True))


class _Reporter:
    def __init__(self) -> None:
        self._finished: set[str] = set()
        note("session")

    def _note(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        note("test", test=report.nodeid, outcome=report.outcome, text=text[-_MAX_TEXT:])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(report)
        if report.when == "teardown":
            self._finished.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        note("finished", left=max(session.testscollected - len(self._finished), 0))
