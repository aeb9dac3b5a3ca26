"""A scan as text: one entry for each kind of problem, or with `verbose` one for each place."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from ...migrate.changes.advice import deprecation_text
from ...migrate.history.api import load_history
from ...migrate.scan.findings import Deprecation, Finding, PlannedEdit, Scan, Unresolved

Placed = Finding | Unresolved | Deprecation | PlannedEdit

_Found = TypeVar("_Found")
_TIMELINE = load_history().timeline
_OTHER_PLACES = 2


def place(found: Placed) -> str:
    return f"{found.path}:cell {found.cell}:{found.line}" if found.cell else f"{found.path}:{found.line}"


def effects(finding: Finding) -> str:
    kinds = {"works on": finding.works, "crashes on": finding.crashes, "silently wrong on": finding.silent}
    text = "; ".join(f"{kind} {_TIMELINE.describe(mask)}" for kind, mask in kinds.items() if mask)
    text = text[0].upper() + text[1:] + (f", {finding.assumption}." if finding.assumption else ".")
    return text + _other_lines(finding)


def _other_lines(found: Finding | Deprecation) -> str:
    return f" Also on lines: {', '.join(map(str, found.other_lines))}." if found.other_lines else ""


def warning(found: Deprecation) -> str:
    return deprecation_text(found.symbol, found.removal, found.successor) + _other_lines(found)


def grouped(found: Sequence[_Found], kind: Callable[[_Found], Hashable], *, verbose: bool) -> list[list[_Found]]:
    groups = defaultdict(list)
    for index, each in enumerate(found):
        groups[index if verbose else kind(each)].append(each)
    return list(groups.values())


def _others(group: Sequence[Placed]) -> str:
    shown = [name for name in dict.fromkeys(map(place, group)) if name != place(group[0])][:_OTHER_PLACES]
    return f" {len(group)} places, such as {', '.join(shown)}." if shown else ""


def finding_lines(findings: Sequence[Finding], targets: int, *, verbose: bool, offers_fix: bool) -> Iterator[str]:
    """Silent problems come first, since no test run points to them."""
    ordered = findings if verbose else sorted(findings, key=lambda found: not found.is_silent(targets))
    for group in grouped(ordered, lambda found: (found.advice.title, found.is_silent(targets)), verbose=verbose):
        first, handled = group[0], sum(found.rewrite is not None for found in group)
        label = f" [{first.advice.change}]" if first.advice.change else ""
        effect = "silently wrong" if first.is_silent(targets) else "crash"
        yield f"{place(first)}: {effect}: {first.symbol}: {first.advice.title}{label}"
        yield f"  {effects(first)}{_others(group)}"
        share = "this" if len(group) == 1 else "all of these" if handled == len(group) else f"{handled} of these"
        offer = f" `--fix` rewrites {share}." if handled else " `--fix` does not handle this."
        for fix in dict.fromkeys(found.advice.fix for found in group):
            yield f"  Fix: {fix}{offer if offers_fix else ''}"
            offer = ""


def note_lines(scan: Scan, *, verbose: bool) -> Iterator[str]:
    for unresolved in grouped(scan.unresolved, lambda found: found.reason, verbose=verbose):
        others = _others(unresolved)
        yield f"{place(unresolved[0])}: unresolved: {unresolved[0].reason}{others and f'.{others}'}"
    for deprecated in grouped(scan.deprecations, lambda found: found.symbol, verbose=verbose):
        yield f"{place(deprecated[0])}: deprecated: {warning(deprecated[0])}{_others(deprecated)}"
    yield from (f"{path}: not read: {problem}" for path, problem in scan.unread)


def as_text(lines: Sequence[str]) -> str:
    """A path may hold a line break."""
    return "\n".join(line.replace("\n", "\\n") for line in lines)
