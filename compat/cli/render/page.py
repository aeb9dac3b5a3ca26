"""Renders a report as one HTML page that needs nothing else."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined
from packaging.version import Version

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
    for release in grid.measurement.releases:
        minors.setdefault(minor_name(minor_of(release)) if isinstance(release, Version) else release, []).append(
            release
        )
    return minors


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


def html_page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    page: str = template.render(
        report=report,
        grids=[(grid, grid_heading(grid), _minors(grid)) for grid in report.grids],
        pins=[(pin_label(pin), pin.specifier, describe_pin(pin)) for pin in report.pins],
        signs=_SIGNS,
        meanings=_MEANINGS,
        State=State,
        details={
            "features": report.features,
            "meanings": _MEANINGS,
            "grids": [_details(g, report) for g in report.grids],
        },
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Whatever the encoding of standard output.
