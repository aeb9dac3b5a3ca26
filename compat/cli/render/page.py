"""Renders a report as one HTML page that needs nothing else."""

import shlex
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from packaging.version import Version

from ...matrix.record.models import CHECKS, PINNED_CHECKS, ModelTable
from ...matrix.record.models_file import results_json
from ...matrix.record.source_bundle import models_code
from ...matrix.releases import Release, minor_name, minor_of
from ...matrix.reports.report import Grid, Report
from ...matrix.states import State
from .grids import describe_pin, grid_heading, pin_label

_SIGNS = {
    State.PASS: "✓",
    State.FIXED: "✚",
    State.ABSENT: "\u2013",
    State.UPSTREAM_BUG: "✗",
    State.NOT_RUN: "·",
    State.ENVIRONMENT_ERROR: "?",
    State.FAIL: "F",
    State.TIMEOUT: "T",
    State.CRASH: "C",
}
_MEANINGS = {
    State.PASS: "Correct values, and no bug of stock transformers was seen.",
    State.FIXED: "Stock transformers is wrong, and the same steps pass through the shims.",
    State.ABSENT: "The release has no such feature.",
    State.UPSTREAM_BUG: "A known upstream bug, which the shims do not fix.",
    State.NOT_RUN: "No result: it did not run on this platform.",
    State.ENVIRONMENT_ERROR: "No result: the environment could not be built.",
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
        "table": results_json(table),
        "columns": columns,
        "headings": [f"{origins[run].release}{'' if origins[run].is_cpu else ' GPU'}" for run in columns],
        "platforms": list(dict.fromkeys(str(origin.platform) for origin in origins)),
        "words": {model: shlex.quote(model) for model in table.models},
        "basic": PINNED_CHECKS,
        "code": models_code(),
    }


def _details(grid: Grid, report: Report) -> dict[str, object]:
    """What the page's script shows for a result."""
    device = "" if grid.measurement.platform.device == "cpu" else " --device cuda"
    return {
        "platform": grid_heading(grid),
        "command": "kvcompat run {release} --fresh"
        + device
        + ("" if report.is_a_projects else " -- --feature={feature}"),
        "bugs": [
            [note.feature, list(map(str, note.members)), note.name, str(note.shimmed), note.reason]
            for note in grid.notes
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
        labels={state: str(state) for state in State},
        details={
            "features": report.features,
            "meanings": {str(state): text for state, text in _MEANINGS.items()},
            "signs": list(_SIGNS.items()),
            "states": {state: {"label": str(state), "style": state.name} for state in State},
            "models": models,
            "grids": [_details(g, report) for g in report.grids],
        },
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Whatever the encoding of standard output.
