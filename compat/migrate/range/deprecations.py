"""Joins the deprecation warnings of all runs into one record for each line and message."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...matrix.downstream.command_runner import RunResult
from ...matrix.releases import Release, in_order
from .segments import shown_path

_REMOVAL = re.compile(
    r"(?i)\b(?:remov\w+|dropped|no longer|unsupported|mandatory|rais\w+|will be deprecated|stop\w*)\b"
    r"[^.]{0,80}?(?:\bv\.?|\bversion |\btransformers ?|\bin |\bfrom )([4-9](?:\.\d+){0,2})\b"
)
_REMOVAL_FIRST = re.compile(
    r"(?i)\b(?:in|from|starting (?:in|from|with)) (?:transformers |version )?v?([4-9](?:\.\d+){0,2})\b[^.]*\bwill\b"
)


@dataclass(frozen=True)
class SeenDeprecation:
    path: str
    line: int
    message: str
    removed_in: str | None  # As the warning says; transformers often removes later.
    releases: list[Release]


def removal_release(message: str) -> str | None:
    found = _REMOVAL.search(message) or _REMOVAL_FIRST.search(message)
    return found[1] if found else None


def join_deprecations(runs: Iterable[RunResult]) -> list[SeenDeprecation]:
    releases: dict[tuple[str, int, str], list[Release]] = {}
    for result in runs:
        for warning in result.deprecations:
            releases.setdefault(warning, []).append(result.release)
    return [
        SeenDeprecation(
            shown_path(path), line, message, removal_release(message), in_order(releases[path, line, message])
        )
        for path, line, message in sorted(releases)
    ]
