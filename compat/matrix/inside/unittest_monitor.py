"""Notes how each test of unittest ends, whichever runner starts it."""

import functools
import os
import traceback
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .notes import MAX_TEXT, note

_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
}

_running: list[object] = []


def watch_unittest() -> None:
    for kind in (unittest.TestSuite, unittest.TestCase):
        kind.run = _watched(kind.run)  # type: ignore[method-assign]


def _watched(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def watched(tests: Any, result: Any = None, *arguments: Any, **keywords: Any) -> Any:
        # What a test runs itself is its own business, and pytest has a monitor of its own.
        if _running or not isinstance(result, unittest.TestResult) or "PYTEST_CURRENT_TEST" in os.environ:
            return run(tests, result, *arguments, **keywords)
        note("session")
        with _listening(result):
            returned = run(tests, result, *arguments, **keywords)
        note("finished", left=int(result.shouldStop))
        return returned

    return watched


@contextmanager
def _listening(result: unittest.TestResult) -> Iterator[None]:
    before = {name: vars(result)[name] for name in _OUTCOMES if name in vars(result)}
    vars(result).update({name: functools.partial(_hear, name, getattr(result, name)) for name in _OUTCOMES})
    _running.append(result)
    try:
        yield
    finally:
        _running.clear()
        for name in _OUTCOMES:
            vars(result).pop(name, None)
        vars(result).update(before)


def _hear(name: str, original: Callable[..., Any], test: Any, *details: Any, **keywords: Any) -> Any:
    detail = details[-1] if details else ""  # A reason, an exception, or None for a subtest that passed.
    if detail is not None:
        text = "".join(traceback.format_exception(*detail)) if isinstance(detail, tuple) else str(detail)
        note("test", test=test.id(), outcome=_OUTCOMES[name], text=text[-MAX_TEXT:])
    return original(test, *details, **keywords)
