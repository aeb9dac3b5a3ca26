"""Renders a report as one HTML page that needs nothing else. page.js draws one view at a time from this data."""

import shlex
from collections import defaultdict
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from packaging.specifiers import SpecifierSet

from ...matrix.record.config import Matrix
from ...matrix.record.model_history import changes_of
from ...matrix.record.models import CHECKS, ModelTable, model_pin
from ...matrix.record.models_file import index_spans
from ...matrix.record.pins import Pin
from ...matrix.record.source_bundle import models_code
from ...matrix.releases import Catalog, Release, in_order
from ...matrix.reports.model_report import (
    ORDINARY_USE,
    USES,
    Status,
    bugs_of,
    by_step,
    change_text,
    spans,
    status_text,
    statuses_of,
)
from ...matrix.reports.report import Grid, Report
from ...matrix.states import State
from .grids import grid_heading, pin_label

_MEANINGS = {
    State.PASS: "Passes.",
    State.FIXED: "Passes through the shims. Stock transformers has a bug.",
    State.ABSENT: "This release does not have the feature.",
    State.UPSTREAM_BUG: "Fails because of a bug in transformers, which the shims do not fix.",
    State.NOT_RUN: "No result: it did not run on this platform.",
    State.ENVIRONMENT_ERROR: "No result: the environment could not be built.",
    State.FAIL: "Fails: a test failed unexpectedly.",
    State.TIMEOUT: "Fails: a test did not end in time.",
    State.CRASH: "Fails: a test killed its process.",
}


class _Numbering(dict[object, int]):
    """Most results repeat, so each is written once and named by its number."""

    def of(self, value: object) -> int:
        return self.setdefault(value, len(self))


def _exclusions(specifier: str | None, reasons: dict[Release, str], catalog: Catalog) -> list[list[str]]:
    """Say for each published release that a pin leaves out why it does."""
    published, by_reason = sorted({*catalog.versions, *catalog.yanked}), defaultdict(list)
    allowed = set(SpecifierSet(specifier).filter(published)) if specifier else set()
    for release in (release for release in published if release not in allowed):
        by_reason["yanked from PyPI" if release in catalog.yanked else reasons.get(release, "not measured")].append(
            release
        )
    return [
        [spans(own, published if own[0] in catalog.yanked else catalog.versions), reason]
        for reason, own in by_reason.items()
    ]


def _pin(pin: Pin, report: Report, matrix: Matrix) -> dict[str, object]:
    reasons: dict[Release, str] = {}
    for release in matrix.catalog.versions:
        states = {feature: report.state(release, feature) for feature in matrix.extras[pin.extra]}
        if lacking := [
            f"{name}: {state}" for name, state in states.items() if state.is_conclusive and not state.is_accepted
        ]:
            reasons[release] = "; ".join(lacking)
    return {
        "title": pin_label(pin).capitalize().replace("`", ""),
        "needs": matrix.extras[pin.extra],
        "pin": f"transformers{pin.specifier}",
        "excluded": _exclusions(pin.specifier, reasons, matrix.catalog),
    }


def _platform(grid: Grid, report: Report, releases: list[Release]) -> dict[str, object]:
    found, device = grid.measurement, "" if grid.measurement.platform.device == "cpu" else " --device cuda"
    return {
        "title": grid_heading(grid),
        "command": "kvcompat run {release} --fresh" + device + ("" if report.is_a_projects else " -- --feature={name}"),
        "states": {name: _runs([found.state(release, name).name for release in releases]) for name in found.features},
        "bugs": [
            [
                note.feature,
                [releases.index(member) for member in note.members],
                note.name,
                note.reason,
                note.shimmed.name,
            ]
            for note in grid.notes
        ],
    }


def _runs(values: list[str] | list[int]) -> list[list[object]]:
    """Give [first index, last index, value] for each stretch of equal values."""
    names = list(dict.fromkeys(values))
    return [
        [first, last, names[number]] for first, last, number in index_spans(dict(enumerate(map(names.index, values))))
    ]


def _model(
    name: str, table: ModelTable, releases: list[Release], catalog: Catalog, rows: _Numbering
) -> dict[str, object]:
    own = table.by_release(name)
    statuses, pin, bugs = statuses_of(own, releases), model_pin(own, catalog), bugs_of(own)
    origins = table.of_model(name)
    reasons = {
        release: " ".join(bug.text for bug in bugs.pinned if release in bug.releases)
        or status_text(status, own.get(release))
        for release, status in statuses.items()
    }
    return {
        "pin": pin and f"transformers{pin}",
        "excluded": _exclusions(pin, reasons, catalog),
        "statuses": _runs([status.name for status in statuses.values()]),
        "rows": _runs(
            [
                rows.of(tuple(own[release][check][:4] for check in CHECKS) if release in own else ())
                for release in releases
            ]
        ),
        "bugs": [[[spans(bug.releases, releases), bug.text] for bug in group] for group in bugs],
        "changes": [
            [releases.index(first.before), releases.index(first.after), change_text(first, members)]
            for first, members in by_step(changes_of(table, name)).items()
        ],
        "stale": spans({origin.release for origin in origins if origin.code != models_code()}, releases),
        "command": f"kvcompat models {{release}} --model {shlex.quote(name)} --fresh",
        "onGpu": [releases.index(origin.release) for origin in origins if not origin.is_cpu],
    }


def page_data(report: Report, matrix: Matrix, table: ModelTable) -> dict[str, object]:
    measured = (release for grid in report.grids for release in grid.measurement.results)
    releases = in_order([*matrix.catalog.versions, *measured, *table.releases])
    rows, results, last_patches = _Numbering(), _Numbering(), set(matrix.catalog.last_patches)
    models = {name: _model(name, table, releases, matrix.catalog, rows) for name in table.models}
    features = dict.fromkeys(name for grid in report.grids for name in grid.measurement.features)
    largest_first = sorted(report.grids, key=lambda grid: -len(grid.measurement.results))
    numbered = [list(map(results.of, row)) for row in rows if isinstance(row, tuple)]
    return {
        "releases": list(map(str, releases)),
        "minors": [index for index, found in enumerate(releases) if found in last_patches],
        "yanked": list(map(str, matrix.catalog.yanked)),
        "ordinaryUse": ORDINARY_USE,
        "states": {
            state.name: {"value": state.value, "label": str(state), "meaning": _MEANINGS[state]} for state in State
        },
        "statuses": {status.name: status.value for status in Status},
        "pins": [_pin(pin, report, matrix) for pin in report.pins],
        "whyNoPins": report.why_no_pins,
        "features": {name: report.features.get(name, "") for name in features},
        "combined": {name: _runs([report.state(release, name).name for release in releases]) for name in features},
        "platforms": [_platform(grid, report, releases) for grid in largest_first],
        "modelPlatforms": list(dict.fromkeys(str(origin.platform) for origin in table.origins)),
        "uses": [USES[check] for check in CHECKS],
        "models": models,
        "rows": numbered,
        "results": list(results),
    }


def html_page(report: Report, matrix: Matrix, table: ModelTable) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page: str = environment.get_template("page.html").render(data=page_data(report, matrix, table))
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Whatever the encoding of standard output.
