"""Scans and edits in memory until nothing is left to edit, and writes the files only when asked."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...matrix.errors import InputError
from ...matrix.system.files import write_atomically
from ..history.timeline import after_first
from ..scan.findings import Finding, PlannedEdit, Scan, Unresolved
from ..scan.scanner import scan_paths
from ..scan.stock import ALL
from .documents import rewritten

_ROUNDS = 5  # An edit may uncover code that a guard had kept from the newer releases.


@dataclass
class Fixes:
    left: Scan  # Of the rewritten code. Its `edits` could not be made.
    made: list[PlannedEdit] = field(default_factory=list)
    before: dict[Path, bytes] = field(default_factory=dict)
    after: dict[Path, bytes] = field(default_factory=dict)

    @property
    def partly_rewritten(self) -> list[tuple[Path, str]]:
        edited = {(edit.path, edit.function) for edit in self.made}
        left: list[Finding | PlannedEdit | Unresolved] = [*self.left.findings, *self.left.edits, *self.left.unresolved]
        places = ((found.path, found.function) for found in left)
        return [place for place in dict.fromkeys(places) if place in edited and place[1]]

    def write(self) -> None:
        """Check every file first, since a function and its callers may be in different ones."""
        for path, data in self.before.items():
            if not os.access(path, os.W_OK) or not os.access(path.resolve().parent, os.W_OK):
                raise InputError(f"cannot write {path}, so nothing was changed")
            if path.read_bytes() != data:
                raise InputError(f"{path} was edited during the scan, so nothing was changed")
        for path, data in self.after.items():
            try:
                write_atomically(path, data)
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}; run --fix again to finish") from error


def fix_paths(paths: Sequence[Path], keep: int) -> Fixes:
    targets = ALL & after_first(keep)
    fixes = Fixes(scan_paths(paths, targets, keep))
    for _ in range(_ROUNDS):
        if not _make_edits(fixes):
            break
        fixes.left = scan_paths(paths, targets, keep, fixes.after)
    return fixes


def _make_edits(fixes: Fixes) -> bool:
    by_file: dict[Path, list[PlannedEdit]] = defaultdict(list)
    for planned in fixes.left.edits:
        by_file[planned.path].append(planned)
    count = len(fixes.made)
    for path, own in by_file.items():
        data = fixes.after[path] if path in fixes.after else path.read_bytes()
        new, made = rewritten(path, data, [planned.edit for planned in own])
        if made:
            fixes.before.setdefault(path, data)
            fixes.after[path], kept = new, set(made)
            fixes.made += [planned for planned in own if planned.edit in kept]
    return len(fixes.made) > count
