"""The parts of the suite: which features each one measures, and which files its tests can reach."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..system.tables import Table
from .support import FEATURE_NAME

_UNLISTED = "other"


@dataclass(frozen=True)
class SuitePart:
    name: str
    title: str
    features: tuple[str, ...]
    files: frozenset[str] = frozenset()
    old_releases: tuple[str, ...] = ()  # Its tests copy files out of these.

    @property
    def test_files(self) -> list[str]:
        return sorted(name.removeprefix("suite/") for name in self.files if name.startswith("suite/test_"))


def read_parts(table: Table, features: Collection[str], files: Collection[str]) -> tuple[SuitePart, ...]:
    """What the table leaves out errs towards running: such a file belongs to every part, such a feature to its own."""
    entries = {name: table.table(name, ("title", "features", "files", "old-releases")) for name in table.names()}
    listed = {name: _matching(files, entry.each("files", str)) for name, entry in entries.items()}
    common = frozenset(files).difference(*listed.values())
    parts, left = [], list(features)
    for name, entry in entries.items():
        if not FEATURE_NAME.fullmatch(name) or name == _UNLISTED:
            raise table.error(name, "is not a name that a part can have")
        if own := tuple(feature for feature in entry.each("features", str) if feature in left):
            old_releases = tuple(entry.each("old-releases", str, optional=True))
            parts.append(SuitePart(name, entry.text("title"), own, common | listed[name], old_releases))
            left = [feature for feature in left if feature not in own]
    if left:
        parts.append(SuitePart(_UNLISTED, "Other features", tuple(left), frozenset(files)))
    return tuple(parts)


def _matching(files: Collection[str], patterns: Collection[str]) -> set[str]:
    return {name for name in files if any(fnmatchcase(name, pattern) for pattern in patterns)}
