"""Matches a difference against the known changes and upstream bugs."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...matrix.errors import InputError
from ...matrix.record.config import Matrix
from ...matrix.record.models import BASIC_CHECKS, is_wrong
from ...matrix.record.models_file import known_table
from ...matrix.releases import Release
from ..changes.advice import Advice, advice_from
from ..changes.entries import load_changes
from ..history.api import load_history
from ..scan.scanner import scan_paths
from .causes import Details

_MOST_CHANGES = 2


@dataclass(frozen=True)
class KnownChange:
    advice: Advice
    path: str = ""
    line: int = 0


def silent_changes(details: Sequence[Details], old: Release, new: Release) -> list[KnownChange]:
    """Ask `scan` about the files that ran. What ran last comes first."""
    timeline = load_history().timeline
    before, after = timeline.only(old), timeline.only(new)
    paths = sorted({Path(path) for _, path, _, _ in details[-1].lines if Path(path).is_file()})
    ran = {(Path(path), line): order for side in details for order, (_, path, line, _) in enumerate(side.lines)}
    try:
        findings = scan_paths(paths, before | after).findings if paths and before and after else []
    except InputError:
        return []
    silent = [found for found in findings if bool(found.silent & after) != bool(found.silent & before)]
    functions = {(file, function) for side in details for file, _, _, function in side.lines}
    names = {Path(path): file for file, path, _, _ in details[-1].lines}
    silent = [found for found in silent if (names[found.path], _function_at(found.path, found.line)) in functions]
    found: dict[Advice, KnownChange] = {}
    for finding in sorted(silent, key=lambda finding: -ran.get((finding.path, finding.line), -1)):
        found.setdefault(finding.advice, KnownChange(finding.advice, str(finding.path), finding.line))
    return list(found.values())[:_MOST_CHANGES]


def _function_at(path: Path, line: int) -> str:
    nodes = ast.walk(ast.parse(path.read_bytes()))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return ["<module>", *(node.name for node in functions if node.lineno <= line <= (node.end_lineno or 0))][-1]


def dtype_change(old: Release, new: Release) -> list[KnownChange]:
    change, timeline = load_changes()["default-dtype"], load_history().timeline
    is_between = change.works & timeline.only(old) and change.silent & timeline.only(new)
    return [KnownChange(advice_from(change))] if is_between else []


def upstream_bugs(model_type: str, releases: tuple[Release, Release], matrix: Matrix) -> list[str]:
    """List the basic checks that stock transformers fails for this type of model on only one of the releases."""
    rows = known_table(matrix).by_release(model_type)
    if not all(release in rows for release in releases):
        return []
    wrong = [{check for check in BASIC_CHECKS if is_wrong(rows[release][check].stock)} for release in releases]
    return [
        f"Stock {model_type} fails {', '.join(sorted(own - other))} on {release}: kvcompat report --model {model_type}"
        for release, own, other in zip(releases, wrong, reversed(wrong), strict=True)
        if own - other
    ]
