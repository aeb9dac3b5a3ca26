"""The records that a scan produces."""

from dataclasses import dataclass, field
from pathlib import Path

from ..changes.advice import Advice
from .edits import Edit, Rewrite


@dataclass(frozen=True)
class Finding:
    path: Path
    line: int
    cell: int | None
    column: int
    symbol: str
    works: int
    crashes: int
    silent: int
    advice: Advice
    assumption: str = ""
    other_lines: tuple[int, ...] = ()  # Those that the same edit fixes.
    rewrite: Rewrite | None = None  # What `--fix` does about it.
    function: str = ""

    def is_silent(self, among: int) -> bool:
        """Tell how it fails on the newest of these releases that it fails on."""
        return self.silent & among > self.crashes & among


@dataclass(frozen=True)
class Unresolved:
    """A place that may be affected, and that the scan cannot judge."""

    path: Path
    line: int
    cell: int | None
    reason: str
    function: str = ""


@dataclass(frozen=True)
class PlannedEdit:
    path: Path
    line: int
    cell: int | None
    function: str
    edit: Edit


@dataclass(frozen=True)
class Deprecation:
    """A use that works on the newest release, which says that a later one will remove it."""

    path: Path
    line: int
    cell: int | None
    other_lines: tuple[int, ...]
    symbol: str
    removal: str
    successor: str


@dataclass
class Scan:
    targets: int
    findings: list[Finding] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    unread: list[tuple[Path, str]] = field(default_factory=list)
    files: int = 0
    ignored: int = 0
    deprecations: list[Deprecation] = field(default_factory=list)
    edits: list[PlannedEdit] = field(default_factory=list)  # With a release to keep, in place of their findings.
