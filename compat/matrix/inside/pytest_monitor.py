"""The pytest plugin for a user's own tests, whose exit status proves no more than the suite's."""

from __future__ import annotations  # A locked pytest may be older than these names.

import sys
import traceback

import pytest

from .notes import MAX_TEXT, note


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.add_cleanup(_note_failed_start)


def _note_failed_start() -> None:
    """A conftest.py that cannot be imported, or a wrong option, ends pytest before any session."""
    error = sys.exc_info()[1]
    if isinstance(error, pytest.UsageError) or type(error).__name__ == "ConftestImportFailure":
        note("raised", text="".join(traceback.format_exception(error and (error.__cause__ or error)))[-MAX_TEXT:])


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # Under pytest-xdist the controller hears of every test.
        config.pluginmanager.register(_Reporter())


class _Reporter:
    def __init__(self) -> None:
        self._finished: set[str] = set()
        note("session")

    def _note(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        note("test", test=report.nodeid, outcome=outcome, text=text[-MAX_TEXT:])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(report)
        if report.when == "teardown":
            self._finished.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        note("finished", left=max(session.testscollected - len(self._finished), 0), status=int(exitstatus))
