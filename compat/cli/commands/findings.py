"""Runs a scan, and prints it as text, JSON, GitHub annotations or SARIF."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from ...matrix.errors import BAD_INPUT, INCOMPATIBLE, SUCCESS, InputError
from ...matrix.releases import MAIN, UnlistedReleaseError
from ...matrix.system.files import repository_root
from ...migrate.history.api import load_history
from ...migrate.scan.findings import Deprecation, Finding, Scan, Unresolved
from ...migrate.scan.scanner import scan_paths
from ..render.findings import as_text, effects, finding_lines, note_lines, warning
from ..render.terminal import annotate, notice, print_json, say

_TIMELINE = load_history().timeline
_NO_PROOF = (
    f"A scan knows releases up to {_TIMELINE.releases[-1]}, and cannot show that code is compatible: "
    "`kvcompat range` runs it."
)


def scan_and_print(paths: Sequence[Path], versions: Sequence[str], form: str, *, verbose: bool) -> int:
    scan = scan_paths(paths, _targets(versions) if versions else None)
    if form != "text":
        print_scan(scan, form)
    elif lines := [
        *finding_lines(scan.findings, scan.targets, verbose=verbose, offers_fix=True),
        *note_lines(scan, verbose=verbose),
    ]:
        say(as_text(lines) + "\n")
    if form == "text" and (handled := sum(found.rewrite is not None for found in scan.findings)):
        say(f"`--fix --keep RELEASE` rewrites {handled} of the findings. RELEASE is one on which the code is right.")
    (say if form == "text" else notice)(_summary(scan))
    return INCOMPATIBLE if scan.findings else BAD_INPUT if scan.unread else SUCCESS


def print_scan(scan: Scan, form: str, **more: object) -> None:
    """`more` is added to the JSON."""
    if form == "json":
        print_json(_as_json(scan) | more)
    else:
        {"github": _print_annotations, "sarif": _print_sarif}[form](scan)


def _targets(versions: Sequence[str]) -> int:
    known = f"the API history covers {_TIMELINE.releases[0]} to {_TIMELINE.releases[-1]}"
    try:
        chosen = _TIMELINE.catalog.select([_within_history(text) for text in versions])
    except InputError as error:
        raise InputError(f"--to: {known if isinstance(error, UnlistedReleaseError) else error}") from error
    if unknown := [
        release for release in chosen if not isinstance(release, Version) or release not in _TIMELINE.releases
    ]:
        hint = "; `kvcompat range main` runs code there" if MAIN in unknown else ""
        raise InputError(f"--to {unknown[0]}: {known}, without yanked releases{hint}")
    return _TIMELINE.where(chosen.__contains__)


def _within_history(text: str) -> str:
    """Put the last known release in place of a newer one, which is taken to keep its changes."""
    ends, last = text.split(".."), _TIMELINE.releases[-1]
    for index, end in enumerate(ends):
        with suppress(InvalidVersion):
            if Version(end) > last:
                notice(
                    f"{end} is newer than the API history, so it is scanned as {last}. `kvcompat range {end}` runs it."
                )
                ends[index] = str(last)
    return "..".join(ends)


def _summary(scan: Scan) -> str:
    others = {
        "unresolved": len(scan.unresolved),
        "deprecated": len(scan.deprecations),
        "not read": len(scan.unread),
        "ignored": scan.ignored,
    }
    listed = "".join(f"; {name}: {count}" for name, count in others.items() if count)
    return f"Files: {scan.files}; findings: {len(scan.findings)}{listed}. {_NO_PROOF}"


def _message(finding: Finding) -> str:
    cell = f"Cell {finding.cell}, line {finding.line}: " if finding.cell else ""
    return f"{cell}{finding.advice.title}. {effects(finding)} Fix: {finding.advice.fix}"


def _as_json(scan: Scan) -> dict[str, object]:
    findings = [
        {
            "path": finding.path,
            "line": finding.line,
            "other_lines": finding.other_lines,
            "cell": finding.cell,
            "column": finding.column,
            "symbol": finding.symbol,
            "change": finding.advice.change or None,
            "title": finding.advice.title,
            "works_on": _TIMELINE.specifier(finding.works),
            "crashes_on": _TIMELINE.specifier(finding.crashes),
            "silent_on": _TIMELINE.specifier(finding.silent),
            "silent": finding.is_silent(scan.targets),
            "assumption": finding.assumption or None,
            "fix": finding.advice.fix,
            "fixable": finding.rewrite is not None,
        }
        for finding in scan.findings
    ]
    unresolved = [{"path": d.path, "line": d.line, "cell": d.cell, "reason": d.reason} for d in scan.unresolved]
    deprecated = [asdict(found) for found in scan.deprecations]
    unread = [{"path": path, "reason": problem} for path, problem in scan.unread]
    return {
        "format": 1,
        "findings": findings,
        "unresolved": unresolved,
        "deprecated": deprecated,
        "unread": unread,
        "files": scan.files,
        "ignored": scan.ignored,
        "known_up_to": _TIMELINE.releases[-1],
    }


def _relative(path: Path) -> Path:
    """GitHub reads paths from the top of the repository."""
    whole, top = Path(os.path.abspath(path)), repository_root(Path.cwd()) or Path.cwd()  # noqa: PTH100
    return whole.relative_to(top) if whole.is_relative_to(top) else path


def _file_line(found: Finding | Unresolved | Deprecation) -> int:
    return 1 if found.cell else found.line  # A cell's lines are not the file's.


def _print_annotations(scan: Scan) -> None:
    """GitHub shows ten of each level, and in its log only the message, so that names the place too."""
    notes = [("error", found.path, _file_line(found), found.symbol, _message(found)) for found in scan.findings]
    notes += [
        ("notice", unresolved_use.path, _file_line(unresolved_use), "Unresolved", unresolved_use.reason)
        for unresolved_use in scan.unresolved
    ]
    notes += [("notice", old.path, _file_line(old), "Deprecated", warning(old)) for old in scan.deprecations]
    notes += [("warning", path, 1, "Not read", problem) for path, problem in scan.unread]
    for level, path, line, title, message in notes:
        file = _relative(path).as_posix()
        annotate(level, f"{file}:{line}: {message}", file=file, line=line, title=title)


def _location(path: Path, line: int) -> list[dict[str, object]]:
    shown = _relative(path)
    uri = shown.as_uri() if shown.is_absolute() else quote(os.fsencode(shown.as_posix()))
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}]


def _print_sarif(scan: Scan) -> None:
    rules = {finding.advice.change or "api-history": finding.advice for finding in scan.findings}
    described = []
    for name, advice in rules.items():
        title = {"text": advice.title if advice.change else "A name or a signature differs"}
        fix = {"text": advice.fix if advice.change else "Each result says on which releases the line works."}
        described.append({"id": name, "shortDescription": title, "fullDescription": title, "help": fix})
    results = [
        {
            "ruleId": finding.advice.change or "api-history",
            "level": "error",
            "message": {"text": _message(finding)},
            "locations": _location(finding.path, _file_line(finding)),
        }
        for finding in scan.findings
    ]
    notes = [
        ("note", unresolved_use.reason, unresolved_use.path, _file_line(unresolved_use))
        for unresolved_use in scan.unresolved
    ]
    notes += [("note", warning(old), old.path, _file_line(old)) for old in scan.deprecations]
    notes += [("error", problem, path, 1) for path, problem in scan.unread]
    notifications = [
        {"level": level, "message": {"text": text}, "locations": _location(path, line)}
        for level, text, path, line in notes
    ]
    run = {
        "tool": {"driver": {"name": "kvcompat", "version": metadata.version("kvcompat"), "rules": described}},
        "invocations": [{"executionSuccessful": not scan.unread, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    print_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
