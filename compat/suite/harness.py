"""The pytest plugin through which the runner learns what happened, test by test.

Each event is appended to a journal at once, so it outlives a crash of this process.
"""

import atexit
import gc
import json
import os
import runpy
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .canary import examine
from .watching import cuda_error, die_with, write_event

_MAX_DETAIL = 2000
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def pytest_configure(config: pytest.Config) -> None:
    orders = json.loads(Path(os.environ["KVCOMPAT_ORDERS"]).read_text())
    if not hasattr(config, "workerinput"):
        threading.Thread(target=die_with, args=(orders["supervisor"], os.getppid()), daemon=True).start()
    config.pluginmanager.register(_Harness(orders))


def _exit_at_once(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _detail(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    last_line = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
    return (crash.message if crash else last_line)[:_MAX_DETAIL]


def _feature(item: pytest.Item) -> str | None:
    mark = item.get_closest_marker("feature")
    return mark.args[0] if mark and mark.args else None


class _Harness:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._journal = os.open(orders["journal"], os.O_WRONLY | os.O_APPEND)
        self._collected: list[pytest.Item] = []
        self._reports: list[pytest.TestReport] = []
        self._runs_tests = True

    def _write(self, event: str, **fields: object) -> None:
        write_event(self._journal, event, **fields)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Under pytest-xdist the workers speak for themselves.
        self._runs_tests = not session.config.pluginmanager.has_plugin("dsession")
        if not self._runs_tests:
            return
        gc.disable()  # Imports make millions of objects and no garbage.
        if self._orders["emulator"]:
            runpy.run_path(self._orders["emulator"], run_name="__main__")
        process = examine()
        self._write("ready", **process)
        if process["error"]:
            print(process["error"])
            _exit_at_once(pytest.ExitCode.INTERNAL_ERROR)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and self._runs_tests:
            self._write("uncollected", path=report.nodeid, outcome=report.outcome, detail=_detail(report))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    def _is_wanted(self, item: pytest.Item) -> bool:
        """Only a test that another part answers for is left out, and that needs its file to be that part's too."""
        return item.path.name not in self._orders["without"].get(_feature(item), ())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # Unless the user chose a subset, a test that some plugin drops is a test that did not run.
        planned = items if self._orders["filtered"] else self._collected
        self._write("plan", tests={item.nodeid: _feature(item) for item in planned if self._is_wanted(item)})
        finished = set(self._orders["finished"])
        items[:] = [item for item in items if item.nodeid not in finished and self._is_wanted(item)]
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._reports.clear()
        self._write("start", test=item.nodeid)
        try:
            result = yield
        except (pytest.exit.Exception, KeyboardInterrupt) as stop:
            self._write("finish", test=item.nodeid, outcome="crash", detail=f"it ended the pytest session: {stop!r}")
            # pytest-xdist copes with a dead worker, but one that leaves politely stops the others.
            _exit_at_once(pytest.ExitCode.INTERRUPTED)
            raise
        outcome, detail = self._outcome()
        if ruin := cuda_error():
            # A kernel fails some time after its launch, so the test may have seen another error or none.
            outcome = outcome if outcome == "error" else "failed"
            detail = detail if ruin in detail else f"{ruin}\n{detail}".strip()
        self._write("finish", test=item.nodeid, outcome=outcome, detail=detail)
        if ruin:
            self._write("ruined")
            _exit_at_once(pytest.ExitCode.TESTS_FAILED)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._runs_tests:
            self._reports.append(report)

    def _outcome(self) -> tuple[str, str]:
        for report in reversed(self._reports):
            if report.failed:
                return "failed" if report.when == "call" else "error", _detail(report)
        for report in self._reports:
            if report.skipped:
                return "skipped", _detail(report)
        if any(report.when == "call" for report in self._reports):
            return "passed", ""
        return "skipped", "its body was never called"

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._write("finish", test=crashitem, outcome="crash", detail="its worker died in the middle of the test")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        atexit.register(_exit_at_once, int(exitstatus))  # Taking torch apart costs a second.
