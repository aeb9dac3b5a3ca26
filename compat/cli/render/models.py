"""Shows the results of `kvcompat models`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...matrix.record.config import Matrix
from ...matrix.record.models import BASIC_CHECKS, CHECKS, CheckResult, ModelTable, Row, is_wrong, model_pin
from ...matrix.releases import Release, compact, in_order
from ...matrix.runs.model_shards import NewFailure
from ...matrix.states import State
from .summaries import titled_lists

_LONGEST_REASON = 110
_JSON_KEYS = ("stock", "shimmed", "stock_reason", "shimmed_reason")


def as_json(table: ModelTable, models: Sequence[str], matrix: Matrix, *, legacy: bool = False) -> dict[str, object]:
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
    }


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


def _is_uniform(row: Row) -> bool:
    """Such a row has one reason for all its results, as when the model cannot be built."""
    return len(set(row.values())) == 1 and row["greedy"].stock is not State.PASS


def one_model(
    name: str,
    table: ModelTable,
    matrix: Matrix,
    *,
    as_markdown: bool = False,
    legacy: bool = False,
    has_pin: bool = True,
) -> str:
    rows, helper = table.by_release(name), "legacy mode" if legacy else "shims"
    checked = {release: row for release, row in rows.items() if not _is_uniform(row)}
    releases = in_order([*rows, *matrix.catalog.last_patches])  # A range never spans a minor that has not run.
    platforms = "; ".join(sorted({str(origin.platform) for origin in table.of_model(name)}))
    lines = _by_words(
        {release: row["greedy"] for release, row in rows.items() if release not in checked}, releases, helper
    )
    for check in CHECKS if checked else ():
        found = _by_words({release: row[check] for release, row in checked.items()}, releases, helper)
        labels = [check] * len(found) if as_markdown else [check, *[""] * (len(found) - 1)]
        lines += [f"{label:<16} {line}" for label, line in zip(labels, found, strict=True)]
    basic = ", ".join(BASIC_CHECKS)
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
    return titled_lists({title: lines, **verdict}, as_markdown=as_markdown)


def overview(table: ModelTable) -> str:
    """Count each release's models, and name the bugs of the newest."""
    counts, rows = [], {}
    for release in table.releases:
        rows = {
            model: row
            for model in table.models
            for origin, row in table.rows[model].items()
            if origin.release == release
        }
        checked = [row for row in rows.values() if not _is_uniform(row)]
        buggy = sum(any(is_wrong(row[check].stock) for check in BASIC_CHECKS) for row in checked)
        counts.append(
            f"{release}: {len(checked)} of {len(rows)} models checked; {buggy} with an upstream bug in a basic check"
        )
    bugs, failures = [], []
    for model, row in rows.items():
        if wrong := [
            f"{check}*" if result.shimmed.is_accepted else check
            for check, result in row.items()
            if result.stock is State.UPSTREAM_BUG
        ]:
            bugs.append(f"{model}: {', '.join(wrong)}")
    for model in table.models:
        for origin, row in table.rows[model].items():
            results = {"every check": row["greedy"]} if _is_uniform(row) else row
            bad = {
                check: result
                for check, result in results.items()
                if is_wrong(result.shimmed) and result.shimmed is not State.UPSTREAM_BUG
            }
            failures += [f"{model} on {origin.release}, {check}: {_words(result)}" for check, result in bad.items()]
    lists = {
        "Releases": counts,
        f"Bugs of stock transformers {table.releases[-1]} (* fixed by the shims)": bugs or ["none"],
    }
    return titled_lists(lists | ({"Failures": failures} if failures else {}), as_markdown=False)


def failure_lines(failures: Sequence[NewFailure]) -> list[str]:
    groups: dict[tuple[str, Release, Release], list[str]] = defaultdict(list)
    for found in failures:
        groups[found.model, found.release, found.compared_with].append(f"{found.check} ({found.side} {found.state})")
    return [
        f"{model} on {release}: {', '.join(checks)}; passed on {before}"
        for (model, release, before), checks in groups.items()
    ]
