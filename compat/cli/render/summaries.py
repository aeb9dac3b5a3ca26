"""Short accounts in Markdown: of the support, of a run, and of what changed."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from ...matrix.record.results import Result
from ...matrix.releases import Release, compact, in_order
from ...matrix.reports.comparing import Comparison
from ...matrix.reports.report import Report
from ...matrix.runs.merging import Difference
from ...matrix.states import State
from .grids import NOTHING_MEASURED, escape, grid_heading, markdown_table
from .progress import summary

_MOST_FAILURES = 50


def support_summary(report: Report) -> str:
    """One row for the features that work on the same releases, from the platform with most of them."""
    if not report.grids:
        return NOTHING_MEASURED
    grid = max(reversed(report.grids), key=lambda grid: (not grid.is_stale, len(grid.measurement.results)))
    found, alike = grid.measurement, defaultdict(list)
    for feature in found.features:
        right = {release for release in found.releases if found.state(release, feature).is_accepted}
        has_run = all(found.state(release, feature).is_conclusive for release in found.releases)
        is_fixed = any(found.state(release, feature) is State.FIXED for release in found.releases)
        spans = ", ".join(compact(right, found.releases)) or ("no release" if has_run else "not run")
        alike[spans].append(f"**{escape(feature)}**" if is_fixed else escape(feature))
    title = escape(grid_heading(grid))
    return "\n".join(
        [
            f"{len(found.results)} releases on {title}. Bold: the shims fix an upstream bug there.",
            "",
            *markdown_table(["Passes on", "Features"], [[spans, ", ".join(names)] for spans, names in alike.items()]),
        ]
    )


def run_summary(results: Sequence[Result]) -> str:
    rows = [[str(r.release), escape(str(r.platform or "")), escape(r.error or summary(r))] for r in results]
    surprises = [
        f"- {result.release}, {verdict.state}: {escape(verdict.test)}: {escape(verdict.detail[:300])}"
        for result in results
        for verdict in result.surprises
    ]
    more = [f"- and {len(surprises) - _MOST_FAILURES} more"] if len(surprises) > _MOST_FAILURES else []
    notes = [f"- {r.release} cannot be recorded: {escape(r.why_unrecordable)}" for r in results if r.why_unrecordable]
    table = markdown_table(["Release", "Platform", "Tests"], rows)
    return "\n".join([*table, "", *notes, *surprises[:_MOST_FAILURES], *more, ""])


def difference_lines(differences: Sequence[Difference], releases: Sequence[Release]) -> dict[str, list[str]]:
    """Group them under a title, with one line for each feature and change of state."""
    lines: dict[str, list[str]] = {"Newly failing": [], "Other changes": []}

    def kind(found: Difference) -> tuple[str, State, State]:
        return found.feature, found.before, found.after

    for (feature, before, after), group in itertools.groupby(sorted(differences, key=kind), kind):
        members = list(group)
        where = ", ".join(compact({found.release for found in members}, in_order(releases)))
        title = "Newly failing" if members[0].newly_fails else "Other changes"
        lines[title].append(f"{feature} on {where}: {after}, was {before}")
    return lines


def comparison_lines(comparison: Comparison) -> list[str]:
    return [
        *(f"{feature}: {old} -> {new}" for feature, (old, new) in comparison.features.items()),
        *(f"new bug {name}: {reason}" for name, reason in comparison.new_bugs.items()),
        *(f"bug gone {name}: {reason}" for name, reason in comparison.gone_bugs.items()),
    ] or ["no difference"]


def titled_lists(lists: dict[str, list[str]], *, as_markdown: bool) -> str:
    blocks = [
        "\n".join([f"**{escape(title)}**\n", *(f"- {escape(line)}" for line in lines)])
        if as_markdown
        else "\n  ".join([title, *lines])
        for title, lines in lists.items()
    ]
    return "\n\n".join(blocks)
