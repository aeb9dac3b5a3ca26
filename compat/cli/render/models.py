"""Shows the results of `kvcompat models`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...matrix.record.config import Matrix
from ...matrix.record.models import BASIC_CHECKS, CHECKS, Cell, ModelTable, Row, is_wrong, model_pin
from ...matrix.releases import Release, compact, in_order
from ...matrix.runs.model_shards import NewFailure
from ...matrix.states import State
from .summaries import titled_lists

_LONGEST_REASON = 110


def as_json(table: ModelTable, models: Sequence[str], matrix: Matrix, *, legacy: bool = False) -> dict[str, object]:
    rows = {model: table.by_release(model) for model in models}
    cells = [
        {"model": model, "release": release, "check": check, **cell._asdict()}
        for model in models
        for release, row in rows[model].items()
        for check, cell in row.items()
    ]
    return {"cells": cells, "pins": {model: model_pin(rows[model], matrix.catalog, _side(legacy)) for model in models}}


def _side(legacy: bool) -> str:
    return "shimmed" if legacy else "stock"


def _shortened(reason: str) -> str:
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[: _LONGEST_REASON - 3]}..."


def _words(cell: Cell, helper: str = "shims") -> str:
    stock = "right" if cell.stock is State.PASS else f"{cell.stock} ({_shortened(cell.stock_reason)})"
    if (cell.shimmed, cell.shimmed_reason) == (cell.stock, cell.stock_reason):
        return stock
    shimmed = "right" if cell.shimmed.is_accepted else f"{cell.shimmed} ({_shortened(cell.shimmed_reason)})"
    return f"stock {stock}, {helper} {shimmed}"


def _by_words(cells: Mapping[Release, Cell], releases: Sequence[Release], helper: str) -> list[str]:
    groups: dict[str, list[Release]] = defaultdict(list)
    for release, cell in cells.items():
        groups[_words(cell, helper)].append(release)
    return [f"{', '.join(compact(members, releases))}: {words}" for words, members in groups.items()]


def _is_uniform(row: Row) -> bool:
    """Such a row has one reason for all its cells, as when the model cannot be built."""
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
    bases = "; ".join(sorted({str(origin.base) for origin in table.of_model(name)}))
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
        verdict = {f"Pin: transformers{pin}": [f"{subject} has no fault there in {basic}."]}
    else:
        verdict = {"No pin": [f"On none of these releases is {generate} right, with no fault in {basic}."]}
    title = f"{name} on {len(rows)} release{'s' * (len(rows) != 1)} ({bases})"
    return titled_lists({title: lines, **verdict}, as_markdown=as_markdown)


def overview(table: ModelTable) -> str:
    """Count each release's models, and name the faults of the newest."""
    counts, rows = [], {}
    for release in table.releases:
        rows = {
            model: row
            for model in table.models
            for origin, row in table.rows[model].items()
            if origin.release == release
        }
        checked = [row for row in rows.values() if not _is_uniform(row)]
        faulty = sum(any(is_wrong(row[check].stock) for check in BASIC_CHECKS) for row in checked)
        counts.append(
            f"{release}: {len(checked)} of {len(rows)} models checked; {faulty} with a fault in a basic check"
        )
    faults, failures = [], []
    for model, row in rows.items():
        if wrong := [
            check + "*" * cell.shimmed.is_accepted for check, cell in row.items() if cell.stock is State.FAULT
        ]:
            faults.append(f"{model}: {', '.join(wrong)}")
    for model in table.models:
        for origin, row in table.rows[model].items():
            cells = {"every check": row["greedy"]} if _is_uniform(row) else row
            bad = {
                check: cell
                for check, cell in cells.items()
                if is_wrong(cell.shimmed) and cell.shimmed is not State.FAULT
            }
            failures += [f"{model} on {origin.release}, {check}: {_words(cell)}" for check, cell in bad.items()]
    lists = {
        "Releases": counts,
        f"Faults of stock transformers {table.releases[-1]} (* right through the shims)": faults or ["none"],
    }
    return titled_lists(lists | ({"Failures": failures} if failures else {}), as_markdown=False)


def failure_lines(failures: Sequence[NewFailure]) -> list[str]:
    groups: dict[tuple[str, Release, Release], list[str]] = defaultdict(list)
    for found in failures:
        groups[found.model, found.release, found.compared_with].append(f"{found.check} ({found.side} {found.state})")
    return [
        f"{model} on {release}: {', '.join(checks)}; right on {before}"
        for (model, release, before), checks in groups.items()
    ]
