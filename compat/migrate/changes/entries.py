"""Reads changes.toml: what each change of transformers means, and what to do about it."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...matrix.releases import Span
from ...matrix.system.tables import Table, parse_toml
from ..history.api import load_history
from ..history.timeline import Timeline

FORMAT = 1
PATH = Path(__file__).with_name("changes.toml")

LEGACY = {
    "covers": "Legacy mode covers it: python -m kvcompat.legacy SCRIPT",
    "untested": "Legacy mode may cover it, but no test runs this form of it. Try: python -m kvcompat.legacy SCRIPT",
    "refuses": "Legacy mode cannot bring it back, and raises an error there.",
    "none": "Legacy mode does not cover it.",
}

_KEYS = (
    "title",
    "works",
    "silent",
    "fix",
    "fixes",
    "legacy",
    "legacy-on",
    "proof",
    "symbols",
    "errors",
    "before",
    "after",
)


@dataclass(frozen=True)
class Change:
    name: str
    title: str
    works: int
    silent: int
    fix: str
    fixes: int
    legacy: str
    proof: str
    symbols: tuple[re.Pattern[str], ...]
    errors: tuple[tuple[re.Pattern[str], re.Pattern[str] | None], ...]  # For the message, and for the code.
    before: str
    after: str
    legacy_on: int = 0  # 0 stands for every release.


@dataclass(frozen=True)
class SilentChange:
    """A silent change that has no example to run."""

    title: str
    fix: str
    proofs: tuple[str, ...]


def _error_patterns(text: str) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    message, _, code = text.partition(" <- ")
    return re.compile(message), re.compile(code) if code else None


def _read(name: str, entry: Table, timeline: Timeline) -> Change:
    def releases(key: str) -> int:
        return timeline.spanning(entry.each(key, Span.parse, optional=True))

    return Change(
        name=name,
        title=entry.text("title"),
        works=releases("works"),
        silent=releases("silent"),
        fix=entry.text("fix"),
        fixes=releases("fixes") or timeline.all,
        legacy=entry.text("legacy", "none"),
        proof=entry.text("proof", ""),
        symbols=tuple(entry.each("symbols", lambda text: re.compile(f"(?:{text})$"), optional=True)),
        errors=tuple(entry.each("errors", _error_patterns, optional=True)),
        before=entry.text("before"),
        after=entry.text("after"),
        legacy_on=releases("legacy-on"),
    )


@cache
def _read_file() -> Table:
    root = Table(
        parse_toml(PATH.read_text(encoding="utf-8"), PATH), PATH, known=("format", "changes", "renamed", "differences")
    )
    root.check_format(FORMAT)
    return root


def load_differences() -> list[SilentChange]:
    entries = _read_file().tables("differences", ("title", "fix", "proofs"))
    return [SilentChange(entry.text("title"), entry.text("fix"), tuple(entry.each("proofs", str))) for entry in entries]


@cache
def load_renames() -> dict[str, str]:
    """Map each lost name that has a successor, in lower case, to that one's full name."""
    table = _read_file().table("renamed")
    return {name: table.text(name) for name in table.names()}


@cache
def load_changes() -> dict[str, Change]:
    table, timeline = _read_file().table("changes"), load_history().timeline
    return {name: _read(name, table.table(name, _KEYS), timeline) for name in table.names()}


@cache
def change_of(symbol: str) -> Change | None:
    """Find the entry that says more about a name, or a parameter in brackets, that has changed."""
    return next((change for change in load_changes().values() if any(p.search(symbol) for p in change.symbols)), None)
