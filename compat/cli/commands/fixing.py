"""`scan --fix` and `scan --diff`: chooses the release to keep, and says what was rewritten and what is left."""

import difflib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ...matrix.downstream.declarations import find_declared
from ...matrix.downstream.project import find_root
from ...matrix.errors import BAD_INPUT, INCOMPATIBLE, SUCCESS, InputError
from ...migrate.fix.fixer import Fixes, fix_paths
from ...migrate.history.api import load_history
from ...migrate.scan.edits import PORT
from ...migrate.scan.findings import PlannedEdit
from ..render.findings import as_text, finding_lines, note_lines, place
from ..render.terminal import notice, say
from .findings import print_scan

_TIMELINE = load_history().timeline


def fix_and_print(paths: Sequence[Path], keep: str | None, form: str, *, as_diff: bool, verbose: bool) -> int:
    if as_diff and form != "text":
        raise InputError("--diff prints a diff, so it takes no other format")
    release = _named_release(keep) if keep else _declared_release(paths[0])
    fixes = fix_paths(paths, _TIMELINE.only(release))
    if as_diff:
        _print_diff(fixes)
    else:
        fixes.write()
    if form != "text":
        print_scan(fixes.left, form, rewritten=[_as_json(found) for found in fixes.made])
    report = as_text(list(_report(fixes, release, is_written=not as_diff, verbose=verbose)))
    (say if form == "text" and not as_diff else notice)(report)
    left = fixes.left
    return INCOMPATIBLE if left.findings or left.unresolved or left.edits else BAD_INPUT if left.unread else SUCCESS


def _as_json(found: PlannedEdit) -> dict[str, object]:
    return {"path": found.path, "line": found.line, "cell": found.cell, "kind": found.edit.kind.title}


def _named_release(text: str) -> Version:
    """A minor stands for its last patch."""
    try:
        given = Version(text)
    except InvalidVersion:
        raise InputError(f"--keep takes one release, such as 4.44, not {text!r}") from None
    is_minor = len(given.release) == 2
    matching = [
        found for found in _TIMELINE.releases if (found.release[:2] == given.release if is_minor else found == given)
    ]
    if not matching:
        known = f"{_TIMELINE.releases[0]} to {_TIMELINE.releases[-1]}"
        raise InputError(f"--keep {text}: the API history covers {known}, without yanked releases")
    return matching[-1]


def _declared_release(path: Path) -> Version:
    if not os.path.lexists(path):
        raise InputError(f"{path}: there is no such file or folder")
    declared = find_declared(find_root(path.resolve() if path.is_dir() else path.resolve().parent))
    allowed = [release for release in _TIMELINE.releases if declared and declared.allows(release)]
    if declared and len({release.release[:2] for release in allowed}) == 1:
        notice(f"Keeping the behaviour of {allowed[-1]}, to which {declared.path} pins transformers.")
        return allowed[-1]
    cause = (
        f"{declared.path} does not pin transformers to one known minor"
        if declared
        else "no pin of transformers was found"
    )
    raise InputError(f"{cause}. Name the release on which the code is right, as in --keep 4.44")


def _print_diff(fixes: Fixes) -> None:
    """A terminal gets text that cannot control it. Anything else gets the bytes that `git apply` needs."""
    for path, after in fixes.after.items():
        old, new = (data.splitlines(keepends=True) for data in (fixes.before[path], after))
        name = os.fsencode(path.as_posix().lstrip("/"))
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name)
        patch = b"".join(
            line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n" for line in lines
        )
        if sys.stdout.isatty():
            say(patch.decode(errors="replace").removesuffix("\n"))
        else:
            sys.stdout.buffer.write(patch)
    sys.stdout.flush()


def _report(fixes: Fixes, release: Version, *, is_written: bool, verbose: bool) -> Iterator[str]:
    left, keep = fixes.left, _TIMELINE.only(release)
    failing_before = [found for found in left.findings if (found.crashes | found.silent) & keep]
    regressions = [found for found in left.findings if not (found.crashes | found.silent) & keep]
    sections = {
        "Left to do by hand:": [
            *finding_lines(regressions, left.targets, verbose=verbose, offers_fix=False),
            *(f"{place(found)}: not rewritten, because of how it is written: {_advice(found)}" for found in left.edits),
            *note_lines(replace(left, deprecations=[]), verbose=verbose),
        ],
        f"These fail on {release} too, so there is no behaviour to keep:": list(
            finding_lines(failing_before, keep, verbose=verbose, offers_fix=False)
        ),
        "These functions are only partly rewritten, and may be wrong until you finish them:": list(
            _partly_rewritten(fixes)
        ),
        f"{'Rewrote' if is_written else 'Would rewrite'} places: {len(fixes.made)}; files: {len(fixes.after)}.": [
            f"{count:6}  {kind.title}" for kind, count in Counter(found.edit.kind for found in fixes.made).most_common()
        ],
    }
    for heading, lines in sections.items():
        yield from (heading, *lines, "") if lines else ()
    if not fixes.made:
        yield "There is nothing to rewrite."
    count = len(left.findings) + len(left.edits) + len(left.unresolved) + len(left.unread)
    yield f"Left to do by hand: {count}." if count else "The scan finds nothing to do by hand."
    if any(PORT.encode() in data for data in fixes.after.values()):
        yield "The rewritten code imports kvcompat, so add kvcompat-runtime to its dependencies."
    yield "Nothing was run, so this does not show that the code is compatible. Compare it with the last commit:"
    yield f"  kvcompat diff {release} {release} {_TIMELINE.releases[-1]} --before HEAD -- python YOUR_SCRIPT"


def _advice(found: PlannedEdit) -> str:
    return found.edit.kind.advice or f"{found.edit.kind.title}."


def _partly_rewritten(fixes: Fixes) -> Iterator[str]:
    by_file: dict[Path, list[str]] = {}
    for path, function in fixes.partly_rewritten:
        by_file.setdefault(path, []).append(function)
    for path, names in by_file.items():
        yield f"  {path}: {', '.join(names)}"
