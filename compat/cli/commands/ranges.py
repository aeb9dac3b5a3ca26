"""Prints what `kvcompat range` measured."""

import threading
from collections.abc import Sequence

from ...matrix.errors import HOLDS
from ...matrix.record.config import Matrix
from ...matrix.releases import Release, compact
from ...matrix.states import State
from ...matrix.system.settings import Settings
from ...migrate.range.ranging import Answer, Question, measure_range
from ...migrate.range.segments import Reading, Segment
from ..render.terminal import complain, notice, print_json, say
from .explanations import as_record, describe
from .pinning import write_or_print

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
        self.notice(f"{trial.release}: {trial.state}" + " (reused)" * trial.reused)


def range_and_print(matrix: Matrix, settings: Settings, question: Question, *, as_json: bool) -> int:
    if question.job.root:
        notice(f"Project: {question.job.root}")
    answer = measure_range(matrix, settings, question, _Progress())
    if as_json:
        print_json(_as_json(answer))
    else:
        for segment in answer.segments:
            _print_segment(segment, question.releases)
        _print_ranges(answer)
    _conclude(answer)
    return answer.status


def _names(releases: Sequence[Release], among: Sequence[Release]) -> str:
    return ", ".join(compact(releases, among))


def _print_segment(segment: Segment, among: Sequence[Release]) -> None:
    reading = segment.reading
    say(f"{_names(segment.releases, among)}: {segment.state}", "green" if segment.state is State.PASS else "bold red")
    lines = [reading.message[:_LONGEST_MESSAGE], f"at {reading.path}:{reading.line}" if reading.path else ""]
    if reading.explanation:
        lines += describe(reading.explanation)
    elif segment.state is State.FAIL:
        lines.append("No known change has this error." + " These came with that release:" * bool(segment.suspects))
        lines += [f"  {change.title} [{change.name}]" for change in segment.suspects[:_MOST_SUSPECTS]]
        lines += [f"  and {len(segment.suspects) - _MOST_SUSPECTS} more"] * (len(segment.suspects) > _MOST_SUSPECTS)
    if segment.inferred:
        lines.append(f"Run: {_names(segment.run, among)}. Inferred: {_names(segment.inferred, among)}.")
    if segment.state is not State.PASS and reading.trial.log:
        lines.append(f"Log: {reading.trial.log}")
    for line in filter(None, lines):
        say(f"  {line}")


def _print_ranges(answer: Answer) -> None:
    declared = answer.question.declared
    run, inferred = (sum(len(getattr(segment, kind)) for segment in answer.segments) for kind in ("run", "inferred"))
    say()
    say(f"Declared: transformers{declared.text} in {declared.path}" if declared else "Declared: nothing")
    say(f"Measured: transformers{answer.pin}" if answer.pin else "Measured: no range")
    say(f"Releases run: {run}; inferred: {inferred}; earlier patches assumed: {len(answer.assumed)}")


def _conclude(answer: Answer) -> None:
    question, declared = answer.question, answer.question.declared
    if answer.signal:
        notice("Interrupted. The same command goes on from here.")
        return
    if answer.fails_everywhere:
        complain("the command fails in the same way on every release, so transformers is not the likely cause")
        if "No module named" in answer.segments[0].reading.message:
            notice("Name the missing package with --with")
    elif answer.admitted_failures:
        text = f"the declared range admits releases that fail: {_names(answer.admitted_failures, question.releases)}"
        if question.check:
            complain(text)
        else:
            notice(f"Note: {text}")
    if answer.without_evidence:
        notice(f"No evidence either way on {_names(answer.without_evidence, question.releases)}")
    if question.check and answer.admitted_unmeasured:
        notice(f"Admitted, and not checked: {_names(answer.admitted_unmeasured, answer.catalog.last_patches)}")
    if question.write and declared:
        if answer.status != HOLDS or not answer.pin:
            notice(f"{declared.path} is left as it was")
            if answer.without_evidence and answer.pin:
                notice("To exclude the releases without evidence, name the others: kvcompat range VERSIONS --write")
        elif write_or_print(declared.reread(), answer.pin):
            notice(f"{declared.path} is up to date" if declared.equals(answer.pin) else f"Updated {declared.path}")


def _as_json(answer: Answer) -> dict[str, object]:
    declared = answer.question.declared
    segments = [
        {
            "releases": segment.releases,
            "state": segment.state,
            "run": segment.run,
            "inferred": segment.inferred,
            "message": segment.reading.message,
            "path": segment.reading.path or None,
            "line": segment.reading.line or None,
            "change": segment.reading.explanation and as_record(segment.reading.explanation),
            "suspects": [change.name for change in segment.suspects],
            "log": segment.reading.trial.log,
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
    }
