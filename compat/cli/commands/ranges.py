"""Prints what `kvcompat range` measured."""

from dataclasses import asdict

from ...matrix.downstream.command_runner import RunResult
from ...matrix.downstream.lost_tests import describe_lost
from ...matrix.releases import compact
from ...matrix.states import State
from ...migrate.range.segments import Segment, shown_state
from ...migrate.range.summary import RangeReport
from ..render.progress import Display
from ..render.terminal import print_json, say
from .explanations import as_record, describe
from .jobs import JobOptions
from .range_notes import conclude

_MOST_SUSPECTS = 4
_LONGEST_MESSAGE = 400


class RangeDisplay(Display):
    def tried(self, result: RunResult) -> None:
        words = shown_state(result.state) + (" (from the interrupted run)" if result.reused else "")
        self.ended(result.release, words, is_well=result.state is State.PASS, is_reused=result.reused)


def print_range(report: RangeReport, options: JobOptions, *, as_json: bool) -> None:
    if as_json:
        print_json(_as_json(report, options))
    else:
        for segment in report.segments:
            _print_segment(segment, report, options)
        _print_deprecations(report)
        _print_ranges(report)
    conclude(report, options)


def _print_segment(segment: Segment, report: RangeReport, options: JobOptions) -> None:
    diagnosis, (first, *others) = segment.diagnosis, segment.releases
    style = {State.PASS: "green", State.ABSENT: "yellow"}.get(segment.state, "bold red")
    say(f"{first}{f'..{others[-1]}' if others else ''}: {shown_state(segment.state)}", style)
    lines = [diagnosis.message[:_LONGEST_MESSAGE], f"at {diagnosis.path}:{diagnosis.line}" if diagnosis.path else ""]
    if diagnosis.explanation:
        lines += describe(diagnosis.explanation)
    elif diagnosis.result.differs:
        lines.append(f"To see the cause: {options.diff_line(first)}")
    elif segment.state is State.FAIL:
        lines.append("No known change has this error." + (" These came with that release:" if segment.suspects else ""))
        lines += [f"  {change.title} [{change.name}]" for change in segment.suspects[:_MOST_SUSPECTS]]
        if len(segment.suspects) > _MOST_SUSPECTS:
            lines.append(f"  and {len(segment.suspects) - _MOST_SUSPECTS} more")
    if lost := report.lost_in(segment):
        lines.append(describe_lost(lost))
    if others and (between := report.plan.published.everything.between(segment.releases)):
        lines.append(f"Releases run: {len(segment.releases)}. Patches between them that did not run: {len(between)}.")
    if segment.state is not State.PASS and diagnosis.result.log and not diagnosis.result.differs:
        lines += [f"Log: {diagnosis.result.log}", f"To run it yourself: {options.exec_line(diagnosis.result.release)}"]
    for line in filter(None, lines):
        say(f"  {line}")


def _print_ranges(report: RangeReport) -> None:
    declared = report.options.declared
    say()
    say(f"Declared: transformers{declared.text} in {declared.path}" if declared else "Declared: nothing")
    shard = report.options.shard
    if shard.count == 1:
        say(f"Measured: transformers{report.pin}" if report.pin else "Measured: no range")
    part = f" of {len(report.plan.all_shards)}, as shard {shard}" if shard.count > 1 else ""
    say(f"Releases run: {len(report.runs)}{part}")


def _print_deprecations(report: RangeReport) -> None:
    run = [result.release for result in report.runs]
    for found in report.deprecations:
        removal = f", to be removed in {found.removed_in}" if found.removed_in else ""
        seen_on = ", ".join(compact(found.releases, run))
        say(f"{found.path}:{found.line}: deprecated{removal}; seen on {seen_on}", "yellow")
        say(f"  {found.message[:_LONGEST_MESSAGE]}")


def _as_json(report: RangeReport, options: JobOptions) -> dict[str, object]:
    declared = report.options.declared
    segments = [
        {
            "releases": segment.releases,
            "state": shown_state(segment.state),
            "run": segment.releases,
            "inferred": [],
            "differs": segment.diagnosis.result.differs,
            "message": segment.diagnosis.message,
            "path": segment.diagnosis.path or None,
            "line": segment.diagnosis.line or None,
            "change": segment.diagnosis.explanation and as_record(segment.diagnosis.explanation),
            "suspects": [change.name for change in segment.suspects],
            "log": segment.diagnosis.result.log,
            "lost_tests": report.lost_in(segment),
            "exec": options.exec_line(segment.diagnosis.result.release),
        }
        for segment in report.segments
    ]
    return {
        "format": 1,
        "status": report.status,
        "passes": report.passes,
        "pin": report.pin,
        "run": [result.release for result in report.runs],
        "inferred": [],
        "assumed": [],
        "declared": declared and {"path": declared.path, "specifier": declared.text},
        "admitted_failures": report.options.allowed(report.failures),
        "fails_everywhere": report.fails_everywhere,
        "segments": segments,
        "admitted_not_run": report.allowed_not_run,
        "excluded": report.excluded,
        "held_back": report.held_back,
        "deprecations": list(map(asdict, report.deprecations)),
        "moved": [
            {"package": name, "locked": locked, "used": used, "releases": releases}
            for (name, locked, used), releases in report.moved.items()
        ],
        "caps": [
            {"package": package, "specifier": cap, "releases": releases}
            for (package, cap), releases in report.conflicting_caps.items()
        ],
    }
