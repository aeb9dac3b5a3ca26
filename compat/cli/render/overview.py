"""What `report` prints by default: the pins, and one line for each feature that does not pass everywhere."""

from collections.abc import Iterator

from ...matrix.releases import in_order
from ...matrix.reports.model_report import spans
from ...matrix.reports.report import Report
from ...matrix.states import State
from .grids import NOTHING_MEASURED, grid_heading, pin_label


def overview(report: Report) -> str:
    return "\n".join(_lines(report)) if report.grids else NOTHING_MEASURED


def _lines(report: Report) -> Iterator[str]:
    yield from (f"{pin_label(pin).capitalize()}: transformers{pin.specifier}" for pin in report.pins)
    yield from [f"No pin: {report.why_no_pins}"] if report.why_no_pins else ()
    releases = in_order(release for grid in report.grids for column in grid.columns for release in column.releases)
    features = dict.fromkeys(name for grid in report.grids for name in grid.measurement.features)
    gaps = {}
    for feature in features:
        states = {release: report.state(release, feature) for release in releases}
        lacking = ((state, {release for release in releases if states[release] is state}) for state in reversed(State))
        if parts := [f"{state} on {spans(own, releases)}" for state, own in lacking if own and not state.is_accepted]:
            gaps[feature] = "; ".join(parts)
    yield ""
    passing = f"{len(features) - len(gaps)} of {len(features)}"
    counted = f"Features that pass on all of {releases[0]} to {releases[-1]}: {passing}."
    if any(report.state(release, name) is State.FIXED for name in features if name not in gaps for release in releases):
        counted += " Some pass only through the shims."
    yield counted + (" The others:" if gaps else "")
    yield from (f"  {feature:<{max(map(len, gaps))}}  {text}" for feature, text in gaps.items())
    yield ""
    yield from (f"Measured on {grid_heading(grid)}: {len(grid.measurement.results)} releases." for grid in report.grids)
    yield "For every result and each upstream bug, add --format table. For one model, add --model NAME."
