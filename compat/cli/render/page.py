"""Renders a report as one HTML page that needs nothing else."""

import shlex
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from packaging.version import Version

from ...matrix.record.models import BASIC_CHECKS, CHECKS, ModelTable
from ...matrix.record.models_file import to_json
from ...matrix.record.snapshot import models_code
from ...matrix.releases import Release, minor_name, minor_of
from ...matrix.reports.report import Grid, Report
from ...matrix.states import State
from .grids import describe_pin, grid_heading, pin_label

_SIGNS = {
    State.PASS: "✓",
    State.MENDED: "✚",
    State.ABSENT: "\u2013",
    State.FAULT: "✗",
    State.NOT_RUN: "·",
    State.ENVIRONMENT_ERROR: "?",
    State.FAIL: "F",
    State.TIMEOUT: "T",
    State.CRASH: "C",
}
_MEANINGS = {
    State.PASS: "Right values, and no fault of stock transformers was seen.",
    State.MENDED: "Stock transformers is wrong, and the same steps are right through the shims.",
    State.ABSENT: "The release has no such feature.",
    State.FAULT: "A recorded upstream fault, reproduced and not mended.",
    State.NOT_RUN: "No evidence: it did not run on this base.",
    State.ENVIRONMENT_ERROR: "No evidence: the environment could not be built.",
    State.FAIL: "A test failed unexpectedly.",
    State.TIMEOUT: "A test did not end in time.",
    State.CRASH: "A test killed its process.",
}


def _minors(grid: Grid) -> dict[str, list[Release]]:
    minors: dict[str, list[Release]] = {}
    for release in reversed(grid.measurement.releases):
        minors.setdefault(minor_name(minor_of(release)) if isinstance(release, Version) else release, []).append(
            release
        )
    return minors


def _groups(grid: Grid, report: Report) -> list[tuple[str, list[str]]]:
    groups: dict[str, list[str]] = {title: [] for title in report.headings.values()}
    for feature in grid.measurement.features:
        groups.setdefault(report.headings.get(feature, "Other features"), []).append(feature)
    return [(title, features) for title, features in groups.items() if features]


def _models(table: ModelTable) -> dict[str, object]:
    """What models.js draws. A column is one run, so a release that also ran on a GPU has two."""
    origins, order = table.origins, table.releases
    columns = sorted(range(len(origins)), key=lambda run: -order.index(origins[run].release))
    return {
        "table": to_json(table),
        "columns": columns,
        "headings": [f"{origins[run].release}{' GPU' * (origins[run].base.device != 'cpu')}" for run in columns],
        "bases": list(dict.fromkeys(str(origin.base) for origin in origins)),
        "words": {model: shlex.quote(model) for model in table.models},
        "basic": BASIC_CHECKS,
        "code": models_code(),
    }


def _details(grid: Grid, report: Report) -> dict[str, object]:
    """What the page's script shows for a cell."""
    device = "" if grid.measurement.base.device == "cpu" else " --device cuda"
    return {
        "base": grid_heading(grid),
        "command": "kvcompat run {release} --fresh"
        + device
        + ("" if report.is_a_projects else " -- --feature={feature}"),
        "faults": [
            [note.feature, list(map(str, note.members)), note.name, note.shimmed, note.reason] for note in grid.notes
        ],
    }


def html_page(report: Report, table: ModelTable | None = None) -> str:
    models = _models(table) if table and table.rows and report.grids else None
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page: str = environment.get_template("page.html").render(
        report=report,
        models=models,
        checks=CHECKS,
        grids=[(grid, grid_heading(grid), _minors(grid), _groups(grid, report)) for grid in report.grids],
        pins=[(pin_label(pin), pin.specifier, describe_pin(pin)) for pin in report.pins],
        signs=_SIGNS,
        meanings=_MEANINGS,
        State=State,
        details={
            "features": report.features,
            "meanings": _MEANINGS,
            "signs": list(_SIGNS.items()),
            "models": models,
            "grids": [_details(g, report) for g in report.grids],
        },
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Whatever the encoding of standard output.
