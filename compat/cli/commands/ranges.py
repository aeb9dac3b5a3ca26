"""Prints what `kvcompat range` measured."""

import threading
from dataclasses import asdict

from ...matrix.downstream.lost_tests import describe_lost
from ...matrix.record.config import Matrix
from ...matrix.releases import in_order
from ...matrix.states import State
from ...matrix.system.settings import Settings
from ...migrate.range.ranging import Answer, Question, measure_range
from ...migrate.range.segments import Reading, Segment, shown_state
from ..render.terminal import notice, print_json, say
from .explanations import as_record, describe
from .jobs import JobOptions
from .range_notes import conclude, names

_MOST_SUSPECTS = 4
_LONGEST_MESSAGE = 400


class _Progress:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def notice(self, message: str) -> None:
        with self._lock:
            notice(message)

    def tried(self, reading: Reading) -> None:
        trial = reading.trial
        self.notice(f"{trial.release}: {shown_state(trial.state)}" + " (reused)" * trial.reused)


def range_and_print(
    matrix: Matrix, settings: Settings, question: Question, *, as_json: bool, options: JobOptions | None = None
) -> int:
    options = options or JobOptions(question.job.command, no_project=not question.job.root)
    if question.job.root:
        notice(f"Project: {question.job.root}")
    answer = measure_range(matrix, settings, question, _Progress())
    if as_json:
        print_json(_as_json(answer, options))
    else:
        for segment in answer.segments:
            _print_segment(segment, answer, options)
        _print_deprecations(answer)
        _print_ranges(answer)
    conclude(answer, options)
    return answer.status


def _print_segment(segment: Segment, answer: Answer, options: JobOptions) -> None:
    reading, among = segment.reading, in_order([*answer.question.releases, *answer.published.last_patches])
    style = {State.PASS: "green", State.ABSENT: "yellow"}.get(segment.state, "bold red")
    say(f"{names(segment.releases, among)}: {shown_state(segment.state)}", style)
    lines = [reading.message[:_LONGEST_MESSAGE], f"at {reading.path}:{reading.line}" if reading.path else ""]
    if reading.explanation:
        lines += describe(reading.explanation)
    elif segment.state is State.FAIL:
        lines.append("No known change has this error." + " These came with that release:" * bool(segment.suspects))
        lines += [f"  {change.title} [{change.name}]" for change in segment.suspects[:_MOST_SUSPECTS]]
        lines += [f"  and {len(segment.suspects) - _MOST_SUSPECTS} more"] * (len(segment.suspects) > _MOST_SUSPECTS)
    if lost := answer.lost_in(segment):
        lines.append(describe_lost(lost))
    if segment.inferred:
        lines.append(f"Run: {names(segment.run, among)}. Inferred: {names(segment.inferred, among)}.")
    if segment.state is not State.PASS and reading.trial.log:
        lines += [f"Log: {reading.trial.log}", f"To run it yourself: {options.exec_line(reading.trial.release)}"]
    for line in filter(None, lines):
        say(f"  {line}")


def _print_ranges(answer: Answer) -> None:
    declared = answer.question.declared
    run, inferred = (sum(len(getattr(segment, kind)) for segment in answer.segments) for kind in ("run", "inferred"))
    say()
    say(f"Declared: transformers{declared.text} in {declared.path}" if declared else "Declared: nothing")
    say(f"Measured: transformers{answer.pin}" if answer.pin else "Measured: no range")
    say(f"Releases run: {run}; inferred: {inferred}; earlier patches assumed: {len(answer.assumed)}")


def _print_deprecations(answer: Answer) -> None:
    run = [trial.release for trial in answer.trials]
    for found in answer.deprecations:
        removal = f", to be removed in {found.removed_in}" if found.removed_in else ""
        say(f"{found.path}:{found.line}: deprecated{removal}; seen on {names(found.releases, run)}", "yellow")
        say(f"  {found.message[:_LONGEST_MESSAGE]}")


def _as_json(answer: Answer, options: JobOptions) -> dict[str, object]:
    declared = answer.question.declared
    segments = [
        {
            "releases": segment.releases,
            "state": shown_state(segment.state),
            "run": segment.run,
            "inferred": segment.inferred,
            "message": segment.reading.message,
            "path": segment.reading.path or None,
            "line": segment.reading.line or None,
            "change": segment.reading.explanation and as_record(segment.reading.explanation),
            "suspects": [change.name for change in segment.suspects],
            "log": segment.reading.trial.log,
            "lost_tests": answer.lost_in(segment),
            "exec": options.exec_line(segment.reading.trial.release),
        }
        for segment in answer.segments
    ]
    return {
        "format": 1,
        "status": answer.status,
        "passes": answer.passes,
        "pin": answer.pin,
        "run": [release for segment in answer.segments for release in segment.run],
        "inferred": [release for segment in answer.segments for release in segment.inferred],
        "assumed": answer.assumed,
        "declared": declared and {"path": declared.path, "specifier": declared.text},
        "admitted_failures": answer.admitted_failures,
        "fails_everywhere": answer.fails_everywhere,
        "segments": segments,
        "admitted_not_run": answer.admitted_not_run,
        "excluded": answer.excluded,
        "held_back": answer.held_back,
        "deprecations": list(map(asdict, answer.deprecations)),
        "moved": [
            {"package": name, "locked": locked, "used": used, "releases": releases}
            for (name, locked, used), releases in answer.moved.items()
        ],
        "caps": [
            {"package": package, "specifier": cap, "releases": releases}
            for (package, cap), releases in answer.conflicting_caps.items()
        ],
    }
