"""Prints what a run found, feature by feature."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from ...matrix.record.parts import SuitePart
from ...matrix.record.results import Result, by_platform
from ...matrix.releases import Release, compact
from ...matrix.reports.report import join_columns
from ...matrix.runs.verdicts import ABSENT_PREFIX, LACKING_PREFIX
from ...matrix.states import State
from .grids import heading, print_columns, style_of
from .terminal import console, say

_INDENT = " " * 6


def print_differences(results: Sequence[Result], parts: Sequence[SuitePart], among: Sequence[Release]) -> None:
    """Print a heading for each part, and under it the features that did not simply pass."""
    for measurement in by_platform(results):
        say(f"\n{heading(measurement)}\n")
        on_platform = [result for result in results if result.platform == measurement.platform]
        for part in parts:
            if set(part.features) <= set(measurement.features):  # A shard of --here has only some.
                _print_part(part, on_platform, among)


def _print_part(part: SuitePart, results: Sequence[Result], among: Sequence[Release]) -> None:
    is_single = len(results) == 1
    counts = Counter(all(result.features[name] is State.PASS for result in results) for name in part.features)
    say(f"{part.title}: {counts[True]} of {len(part.features)} pass" + ("" if is_single else " everywhere"), "bold")
    for state in (state for state in State if state is not State.PASS):
        alike: dict[str, list[str]] = defaultdict(list)
        for name in part.features:
            if releases := [result.release for result in results if result.features[name] is state]:
                alike["" if is_single else f" on {', '.join(compact(releases, among))}"].append(name)
        for where, names in alike.items():
            say(f"  {state}{where}: {', '.join(names)}", style_of(state))
            # For many releases the bugs would fill pages.
            if state is State.NOT_RUN or (is_single and state is State.UPSTREAM_BUG):
                for reason in _reasons(results, names, state):
                    say(textwrap.fill(reason, console().width, initial_indent="    - ", subsequent_indent=_INDENT))


def _reasons(results: Sequence[Result], features: Sequence[str], state: State) -> list[str]:
    verdicts = (found for result in results for found in result.verdicts if found.fault or found.excused)
    details = (found.detail for found in verdicts if found.feature in features and found.state is state)
    return list(dict.fromkeys(detail.removeprefix(LACKING_PREFIX).strip() for detail in details))


def print_everything(results: list[Result]) -> None:
    for measurement in by_platform(results):
        say(f"\n{heading(measurement)}\n", "bold")
        print_columns(join_columns(measurement, measurement.releases))
    _print_reasons(results)


def _print_reasons(results: list[Result]) -> None:
    releases_by_reason: dict[tuple[State, str, str], set[Release]] = defaultdict(set)
    for result in results:
        for verdict in result.verdicts:
            if verdict.excused or verdict.state in (State.FIXED, State.UPSTREAM_BUG, State.ABSENT):
                reason = verdict.detail.removeprefix(ABSENT_PREFIX).strip()
                releases_by_reason[verdict.state, verdict.feature, reason].add(result.release)
    for (state, feature, reason), releases in releases_by_reason.items():
        say(f"{state} in {feature} on {', '.join(compact(releases, [result.release for result in results]))}: {reason}")
