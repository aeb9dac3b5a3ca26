"""Tells whether a test has seen legacy mode fix this very error. `nox -s history -- guide` makes covered.json."""

import json
import re
from functools import cache
from pathlib import Path

from ..history.api import load_history
from ..history.locate import definition_of

PATH = Path(__file__).with_name("covered.json")

_CLASS_OR_SCOPE = re.compile(r"^.*?(Error|Exception): |(?<![\w.])([\w.]*<locals>\.)+")
_AFTER_THE_MESSAGE = re.compile(r"\.? Did you mean.*|(?<=') \(.*|(?<=')[.;`]*$|, got \d+(?=\))")


def form_of(message: str) -> str:
    """Leave out what differs between two programs of one form: numbers, paths, and the names of their own classes."""

    def if_stock(found: re.Match[str]) -> str:
        return found[0] if definition_of(found[0], load_history()) or found[0] == "NoneType" else "Own"

    text = _AFTER_THE_MESSAGE.sub("", _CLASS_OR_SCOPE.sub("", message))
    return re.sub(r"\b\d+\b", "N", re.sub(r"\b[A-Z]\w+(?=' object|\.\w+\(\))", if_stock, text)).strip()[:100]


@cache
def load_covered() -> dict[str, dict[str, str]]:
    """For each change, the forms of its error, each with a release on which the test runs it."""
    covered: dict[str, dict[str, str]] = json.loads(PATH.read_text(encoding="utf-8"))
    return covered


def is_covered(change: str, message: str) -> bool:
    return form_of(message) in load_covered().get(change, ())
