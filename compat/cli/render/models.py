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
    split_check_name,
)
from ...matrix.releases import Release, compact, in_order
from ...matrix.runs.model_comparisons import Fault
from ...matrix.runs.model_shards import NewFailure
from ...matrix.states import State
from .grids import escape
from .summaries import titled_lists

_LONGEST_REASON = 110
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


def _shortened(reason: str) -> str:
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[: _LONGEST_REASON - 3]}..."


def _words(result: CheckResult, helper: str = "shims") -> str:
    stock = "pass" if result.stock is State.PASS else f"{result.stock} ({_shortened(result.stock_reason)})"
    if (result.shimmed, result.shimmed_reason) == (result.stock, result.stock_reason):
        return stock
    shimmed = "pass" if result.shimmed.is_accepted else f"{result.shimmed} ({_shortened(result.shimmed_reason)})"
    return f"stock {stock}, {helper} {shimmed}"


def _by_words(results: Mapping[Release, CheckResult], releases: Sequence[Release], helper: str) -> list[str]:
    groups: dict[str, list[Release]] = defaultdict(list)
    for release, result in results.items():
        groups[_words(result, helper)].append(release)
    return [f"{', '.join(compact(members, releases))}: {words}" for words, members in groups.items()]


def _variant_lines(rows: Mapping[Release, Row], releases: Sequence[Release]) -> list[str]:
    """List the bugs that a variant has, and the defaults do not."""
    groups: dict[tuple[str, str, str], list[Release]] = defaultdict(list)
    for release, row in rows.items():
        for name, result in row.items():
            check, variant = split_check_name(name)
            if is_wrong(result.stock) and not is_wrong(row[check].stock):
                groups[variant, check, _shortened(result.stock_reason)].append(release)
    return [
        f"{variant}, {check} on {', '.join(compact(members, releases))}: {reason}"
        for (variant, check, reason), members in sorted(groups.items())
    ]


def _by_step(changes: Iterable[Change]) -> dict[Change, list[Change]]:
    """Group the changes of a model between the same releases. That of the defaults, if any, stands for the others."""
    groups: dict[tuple[str, Release, Release], list[Change]] = defaultdict(list)
    for change in changes:
        groups[change.model, change.before, change.after].append(change)
    return {min(members, key=lambda change: change.variant): members for members in groups.values()}


def _change_lines(changes: Iterable[Change], *, with_model: bool) -> list[str]:
    lines = []
    for first, members in _by_step(changes).items():
        only = f", with {' or '.join(change.variant for change in members)}" if first.variant else ""
        what = f"{first.detail}, first in {first.module}" if first.module else _shortened(first.detail)
        lines.append(f"{f'{first.model}, ' if with_model else ''}{first.before} to {first.after}{only}: {what}")
    return lines


def new_changes(changes: Sequence[Change], scripts: Mapping[Change | Fault, str], *, as_markdown: bool) -> str:
    blocks = [titled_lists({"New changes of logits": _change_lines(changes, with_model=True)}, as_markdown=as_markdown)]
    shown = [change for change in _by_step(changes) if as_markdown and change in scripts]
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
) -> str:
    rows, helper = table.by_release(name), "legacy mode" if legacy else "shims"
    checked = {release: row for release, row in rows.items() if not is_uniform(row)}
    releases = in_order([*rows, *matrix.catalog.versions])  # A range never spans a release that has not run.
    platforms = "; ".join(sorted({str(origin.platform) for origin in table.of_model(name)}))
    lines = _by_words(
        {release: row["greedy"] for release, row in rows.items() if release not in checked}, releases, helper
    )
    for check in CHECKS if checked else ():
        found = _by_words({release: row[check] for release, row in checked.items()}, releases, helper)
        labels = [check] * len(found) if as_markdown else [check, *[""] * (len(found) - 1)]
        lines += [f"{label:<20} {line}" for label, line in zip(labels, found, strict=True)]
    more = {
        "Upstream bugs in variants, which do not narrow the pin": _variant_lines(checked, releases),
        "Changes of logits": _change_lines((change for change in changes if change.model == name), with_model=False),
    }
    basic = ", ".join(PINNED_CHECKS)
    subject, generate = (
        ("Legacy mode", "generate in legacy mode") if legacy else ("Stock transformers", "stock generate")
    )
    if not has_pin:
        verdict = {"No pin": ["A release may ignore part of your configuration, which has not been measured."]}
    elif pin := model_pin(rows, matrix.catalog, _side(legacy)):
        verdict = {f"Pin: transformers{pin}": [f"{subject} has no known bug there in {basic}."]}
    else:
        verdict = {"No pin": [f"On none of these releases does {generate} pass, with no upstream bug in {basic}."]}
    title = f"{name} on {len(rows)} release{'' if len(rows) == 1 else 's'} ({platforms})"
    return titled_lists(
        {title: lines, **{key: found for key, found in more.items() if found}, **verdict}, as_markdown=as_markdown
    )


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
        buggy = sum(any(is_wrong(row[check].stock) for check in PINNED_CHECKS) for row in checked)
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
