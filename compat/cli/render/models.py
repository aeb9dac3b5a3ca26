"""Shows the results of `kvcompat models`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...matrix.record.config import Matrix
from ...matrix.record.model_history import Change
from ...matrix.record.models import (
    CHECKS,
    PINNED_CHECKS,
    CheckResult,
    ModelTable,
    Row,
    is_uniform,
    is_wrong,
    model_pin,
)
from ...matrix.releases import Release, compact, in_order
from ...matrix.reports.model_report import (
    ORDINARY_USE,
    Status,
    bugs_of,
    by_step,
    change_text,
    shortened,
    spans,
    status_text,
    statuses_of,
)
from ...matrix.runs.model_comparisons import Fault
from ...matrix.runs.model_shards import NewFailure
from ...matrix.states import State
from .grids import escape
from .summaries import titled_lists

_MOST_SCRIPTS_SHOWN = 12  # The text of a pull request has a limit.
_JSON_KEYS = ("stock", "shimmed", "stock_reason", "shimmed_reason")


def as_json(
    table: ModelTable, models: Sequence[str], changes: Sequence[Change], matrix: Matrix, *, legacy: bool = False
) -> dict[str, object]:
    rows = {model: table.by_release(model) for model in models}
    results = [
        {"model": model, "release": release, "check": check} | {key: getattr(result, key) for key in _JSON_KEYS}
        for model in models
        for release, row in rows[model].items()
        for check, result in row.items()
    ]
    return {
        "cells": results,
        "pins": {model: model_pin(rows[model], matrix.catalog, _side(legacy)) for model in models},
        "changes": list(map(change_as_json, changes)),
    }


def change_as_json(change: Change) -> dict[str, object]:
    return {key: getattr(change, key) for key in ("model", "before", "after", "settings", "module", "detail")}


def _side(legacy: bool) -> str:
    return "shimmed" if legacy else "stock"


def _words(result: CheckResult, helper: str = "shims") -> str:
    stock = "pass" if result.stock is State.PASS else f"{result.stock} ({shortened(result.stock_reason)})"
    if (result.shimmed, result.shimmed_reason) == (result.stock, result.stock_reason):
        return stock
    shimmed = "pass" if result.shimmed.is_accepted else f"{result.shimmed} ({shortened(result.shimmed_reason)})"
    return f"stock {stock}, {helper} {shimmed}"


def _by_words(results: Mapping[Release, CheckResult], releases: Sequence[Release], helper: str) -> list[str]:
    groups: dict[str, list[Release]] = defaultdict(list)
    for release, result in results.items():
        groups[_words(result, helper)].append(release)
    return [f"{', '.join(compact(members, releases))}: {words}" for words, members in groups.items()]


def _change_lines(changes: Iterable[Change], *, with_model: bool) -> list[str]:
    steps = by_step(changes).items()
    return [f"{f'{first.model}, ' if with_model else ''}{change_text(first, members)}" for first, members in steps]


def new_changes(changes: Sequence[Change], scripts: Mapping[Change | Fault, str], *, as_markdown: bool) -> str:
    blocks = [titled_lists({"New changes of logits": _change_lines(changes, with_model=True)}, as_markdown=as_markdown)]
    shown = [change for change in by_step(changes) if as_markdown and change in scripts]
    for change in shown[:_MOST_SCRIPTS_SHOWN]:
        title = escape(f"{change.model}, {change.before} to {change.after}")
        blocks.append(f"Script for {title}:\n\n{textwrap.indent(scripts[change], '    ')}")
    if len(shown) > _MOST_SCRIPTS_SHOWN:
        blocks.append(f"{len(shown) - _MOST_SCRIPTS_SHOWN} more scripts are in the folder that --scripts names.")
    return "\n\n".join(blocks)


def one_model(
    name: str,
    table: ModelTable,
    changes: Sequence[Change],
    matrix: Matrix,
    *,
    as_markdown: bool = False,
    legacy: bool = False,
    has_pin: bool = True,
    in_full: bool = True,
    caveats: Sequence[str] = (),
) -> str:
    """Start with the pin and the bugs. `in_full` adds the result of every check."""
    rows = table.by_release(name)
    releases = in_order([*rows, *matrix.catalog.versions])  # A range never spans a release that has not run.
    subject, bugs = "legacy mode" if legacy else "stock transformers", bugs_of(rows, _side(legacy))
    if not has_pin:
        verdict = {"No pin": ["A release may ignore part of your configuration, which has not been measured."]}
    elif pin := model_pin(rows, matrix.catalog, _side(legacy)):
        clean = f"On the releases that this pin allows, {subject} has no known bug in ordinary use of {name}."
        verdict = {f"Pin: transformers{pin}": [clean, ORDINARY_USE]}
    elif bugs.pinned:
        verdict = {"No pin": [f"Wherever {name} could be checked, it has a bug in ordinary use.", ORDINARY_USE]}
    else:
        verdict = {"No pin": [f"{name} could not be checked on any of these releases. The reasons are below."]}
    verdict = {heading: [*caveats, *lines] for heading, lines in verdict.items()}
    pinned, others, of_variants = ([f"{spans(bug.releases, releases)}: {bug.text}" for bug in group] for group in bugs)
    lists = {
        "Bugs that narrow the pin": pinned,
        "Changes of logits": _change_lines((change for change in changes if change.model == name), with_model=False),
        "Other bugs": others,
        "Bugs with other settings than the defaults, which do not narrow the pin": of_variants,
    }
    platforms = "; ".join(sorted({str(origin.platform) for origin in table.of_model(name)}))
    title = f"{name} on {len(rows)} release{'' if len(rows) == 1 else 's'} ({platforms})"
    if in_full:
        lists[title] = _check_lines(rows, releases, "legacy mode" if legacy else "shims", as_markdown=as_markdown)
    else:
        yanked = ", ".join(map(str, sorted(matrix.catalog.yanked)))
        gaps = [*_gap_lines(rows, releases), *([f"{yanked}: yanked from PyPI"] if yanked else [])]
        lists[title] = [*gaps, "For the result of every check, add --format table."]
    return titled_lists(verdict | {key: found for key, found in lists.items() if found}, as_markdown=as_markdown)


def _gap_lines(rows: Mapping[Release, Row], releases: Sequence[Release]) -> list[str]:
    gaps: dict[str, list[Release]] = defaultdict(list)
    for release, status in statuses_of(rows, releases).items():
        if status not in (Status.PASS, Status.OTHER_BUG, Status.BUG):
            gaps[status_text(status, rows.get(release))].append(release)
    return [f"{spans(own, releases)}: {text}" for text, own in gaps.items()]


def _check_lines(
    rows: Mapping[Release, Row], releases: Sequence[Release], helper: str, *, as_markdown: bool
) -> list[str]:
    checked = {release: row for release, row in rows.items() if not is_uniform(row)}
    lines = _by_words(
        {release: row["greedy"] for release, row in rows.items() if release not in checked}, releases, helper
    )
    for check in CHECKS if checked else ():
        found = _by_words({release: row[check] for release, row in checked.items()}, releases, helper)
        labels = [check] * len(found) if as_markdown else [check, *[""] * (len(found) - 1)]
        lines += [f"{label:<20} {line}" for label, line in zip(labels, found, strict=True)]
    return lines


def _folded(row: Row) -> Row:
    return {"every check": row["greedy"]} if is_uniform(row) else row


def overview(table: ModelTable, changes: Sequence[Change]) -> str:
    """Count each release's models, and name the bugs of the newest."""
    counts, rows = [], {}
    for release in table.releases:
        rows = {
            model: row
            for model in table.models
            for origin, row in table.rows[model].items()
            if origin.release == release
        }
        checked = [row for row in rows.values() if not is_uniform(row)]
        buggy = sum(any(is_wrong(row[check].stock) for check in PINNED_CHECKS) for row in rows.values())
        counts.append(
            f"{release}: {len(checked)} of {len(rows)} models checked; {buggy} with a bug that narrows the pin"
        )
    bugs, failures = [], []
    for model, row in rows.items():
        if wrong := [
            f"{check}*" if result.shimmed.is_accepted else check
            for check, result in _folded(row).items()
            if result.stock is State.UPSTREAM_BUG
        ]:
            bugs.append(f"{model}: {', '.join(wrong)}")
    for model in table.models:
        for origin, row in table.rows[model].items():
            bad = {
                check: result
                for check, result in _folded(row).items()
                if is_wrong(result.shimmed) and result.shimmed is not State.UPSTREAM_BUG
            }
            failures += [f"{model} on {origin.release}, {check}: {_words(result)}" for check, result in bad.items()]
    lists = {
        "Releases": counts,
        f"Bugs of stock transformers {table.releases[-1]} (* fixed by the shims)": bugs or ["none"],
    }
    more = {"Changes of logits": _change_lines(changes, with_model=True), "Failures": failures}
    return titled_lists(lists | {title: lines for title, lines in more.items() if lines}, as_markdown=False)


def failure_lines(failures: Sequence[NewFailure]) -> list[str]:
    groups: dict[tuple[str, Release, Release], list[str]] = defaultdict(list)
    for found in failures:
        groups[found.model, found.release, found.compared_with].append(f"{found.check} ({found.side} {found.state})")
    return [
        f"{model} on {release}: {', '.join(checks)}; passed on {before}"
        for (model, release, before), checks in groups.items()
    ]
