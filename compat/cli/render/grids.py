"""Renders a report as a terminal table, as Markdown and as JSON."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich import box
from rich.table import Table
from rich.text import Text

from ...matrix.record.pins import Pin, pin_name
from ...matrix.record.support import Measurement
from ...matrix.reports.report import Column, Grid, Note, Report
from ...matrix.states import State
from .terminal import console, inert, say

_STYLES = {
    State.PASS: "green",
    State.FIXED: "cyan",
    State.ABSENT: "dim",
    State.UPSTREAM_BUG: "yellow",
    State.NOT_RUN: "dim",
}
_NOTE_COLUMNS = ["feature", "releases", "stock", "shimmed", "upstream bug"]
NOTHING_MEASURED = "Nothing has been measured yet. Run: kvcompat run --write"


def style_of(state: State) -> str:
    return _STYLES.get(state, "bold red")


def heading(measurement: Measurement, *, is_stale: bool = False) -> str:
    commit = f"; main is {measurement.main_commit}" if measurement.main_commit else ""
    return f"{measurement.platform}{commit}" + (" (STALE: measured with other code)" if is_stale else "")


def grid_heading(grid: Grid) -> str:
    if grid.stale_parts:
        return f"{heading(grid.measurement)} (STALE in {', '.join(grid.stale_parts)}: measured with other code)"
    return heading(grid.measurement, is_stale=grid.is_stale)


def print_columns(columns: Sequence[Column]) -> None:
    """Print features by releases, in as many tables as the width needs."""
    out, features = console(), list(columns[0].states)
    for page in _pages(columns, out.width - max(map(len, ["feature", *features]))):
        table = Table("feature", *(column.label.replace("..", "\n..") for column in page), box=box.SIMPLE_HEAD)
        table.show_edge = table.pad_edge = False
        for feature in features:
            states = [column.states[feature] for column in page]
            table.add_row(feature, *(Text(str(state), style_of(state)) for state in states))
        out.print(table)
        out.print()


def _pages(columns: Sequence[Column], room: int) -> Iterator[list[Column]]:
    page: list[Column] = []
    used = 0
    for column in columns:
        cells = [*column.label.replace("..", " ..").split(), *map(str, column.states.values())]
        width = max(map(len, cells)) + 3
        if page and used + width > room:
            yield page
            page, used = [], 0
        page.append(column)
        used += width
    yield page


def _note_row(note: Note) -> list[str]:
    return [
        note.feature,
        ", ".join(note.releases),
        str(State.UPSTREAM_BUG),
        str(note.shimmed),
        f"{note.name}: {note.reason}",
    ]


def _print_notes(notes: Sequence[Note]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in _NOTE_COLUMNS:
        table.add_column(
            title, overflow="fold", max_width=16 if title == "releases" else None, no_wrap=title == "feature"
        )
    for note in notes:
        styles = ["", "", _STYLES[State.UPSTREAM_BUG], _STYLES.get(note.shimmed, ""), ""]
        table.add_row(*(Text(inert(cell), style) for cell, style in zip(_note_row(note), styles, strict=True)))
    console().print(table)


def describe_pin(pin: Pin) -> str:
    gaps = f"; patches excluded until they have run (--all-patches): {len(pin.not_run)}" if pin.not_run else ""
    return f"releases measured: {len(pin.measured)}{gaps}"


def pin_label(pin: Pin) -> str:
    return pin_name(pin.extra).removeprefix("the ")


def _coverage(grid: Grid) -> str:
    untested = f" Earlier patches not run: {grid.untested_patches}." if grid.untested_patches else ""
    return f"Releases run: {len(grid.measurement.results)}.{untested}"


def print_table(report: Report) -> None:
    for grid in report.grids:
        say(grid_heading(grid), "bold")
        say(_coverage(grid) + "\n")
        print_columns(grid.columns)
        if grid.notes:
            _print_notes(grid.notes)
        say()
    if not report.grids:
        say(NOTHING_MEASURED)
    elif report.why_no_pins:
        say(f"No pin: {report.why_no_pins}")
    for pin in report.pins:
        say(f"{pin_label(pin)}: transformers{pin.specifier}\n  {describe_pin(pin)}")


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~!$@])", r"\\\1", inert(" ".join(text.split())))


def markdown_table(titles: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows)]


def markdown(report: Report) -> str:
    lines = [] if report.grids else [NOTHING_MEASURED]
    for grid in report.grids:
        lines += [f"**{escape(grid_heading(grid))}.** {_coverage(grid)}", ""]
        rows = [
            [escape(name), *(str(column.states[name]) for column in grid.columns)] for name in grid.measurement.features
        ]
        lines += [*markdown_table(["feature", *(column.label for column in grid.columns)], rows), ""]
        if grid.notes:
            lines += [*markdown_table(_NOTE_COLUMNS, [list(map(escape, _note_row(note))) for note in grid.notes]), ""]
    if report.grids and report.why_no_pins:
        lines.append(f"No pin: {escape(report.why_no_pins)}")
    lines += [
        f"{pin_label(pin).capitalize()}: `transformers{pin.specifier}` ({describe_pin(pin)})\n" for pin in report.pins
    ]
    return "\n".join(lines).rstrip()


def as_json(report: Report) -> dict[str, object]:
    measured = [
        {
            "base": asdict(grid.measurement.platform),
            "stale": grid.is_stale,
            "main_commit": grid.measurement.main_commit,
            "releases": {str(release): grid.measurement.results[release] for release in grid.measurement.releases},
            "faults": [{key: value for key, value in asdict(note).items() if key != "members"} for note in grid.notes],
        }
        for grid in report.grids
    ]
    return {"measured": measured, "pins": [asdict(pin) for pin in report.pins], "why_no_pins": report.why_no_pins}
