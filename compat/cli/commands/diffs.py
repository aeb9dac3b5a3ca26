"""The `diff` command."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Annotated

import typer

from ...differential.trace import TOLERANCE
from ...matrix.environments.context import run_context
from ...matrix.errors import BAD_INPUT, NO_ENVIRONMENT, InputError, worst_status
from ...matrix.record.config import load_matrix
from ...matrix.record.published import find_published, one_release, select
from ...matrix.states import State
from ...matrix.system.settings import read_settings
from ...migrate.diff.causes import source_lines
from ...migrate.diff.options import DEFAULT_MAX_GIGABYTES
from ...migrate.diff.run import DiffOptions, DiffResults, ReleaseDiff, run_diff
from ...migrate.diff.verdicts import Sameness
from ...migrate.diff.words import counted, describe_difference, describe_dtypes, describe_unreached, place_of
from ...migrate.explain.explanation import explain_text
from ...migrate.range.segments import FAILING, Diagnosis, diagnose, shown_path
from ..render.terminal import complain, notice, print_json, say
from .explanations import as_record, describe
from .jobs import (
    Groups,
    JobOptions,
    MaxRecord,
    NoLock,
    NoProject,
    Short,
    Tiny,
    With,
    record_options,
    without_suite_packages,
)
from .options import Flags, Json, MatrixPath, with_settings

_RUNS_DIFFERENTLY = "diff runs half precision as float32. `kvcompat exec` runs the command as it is."
_STYLES = {Sameness.SAME: "green", Sameness.INCONCLUSIVE: "yellow"}
_LONGEST_LINE, _MOST_TESTS = 200, 5
_LARGEST_ERROR = 100  # Beyond this, the old side is all but zero.
_BAR, _DECADES = 32, 8  # A full bar is an error of 1, and an empty one 1e-8.


@with_settings("jobs")
def diff(
    context: typer.Context,
    flags: Flags,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The release that you trust, such as 4.44.")],
    new: Annotated[list[str] | None, typer.Argument(metavar="[NEW]...", help="The newest release by default.")] = None,
    tiny: Tiny = False,
    short: Short = False,
    before: Annotated[
        str | None, typer.Option(metavar="REVISION", help="Run this commit on OLD, and the working tree on NEW.")
    ] = None,
    legacy: Annotated[bool, typer.Option("--legacy", help="Run NEW in legacy mode.")] = False,
    plot: Annotated[bool, typer.Option("--plot", help="Show the error after each layer.")] = False,
    max_record: MaxRecord = DEFAULT_MAX_GIGABYTES,
    packages: With = None,
    groups: Groups = None,
    no_project: NoProject = False,
    no_lock: NoLock = False,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    matrix = without_suite_packages(load_matrix(matrix_path))
    if not context.obj and not matrix.project:
        raise InputError("diff takes a command after --, as in: kvcompat diff 4.44 5.27 -- python demo.py")
    record, first = record_options(tiny=tiny, short=short, gigabytes=max_record), one_release(matrix, old, "OLD")
    chosen = select(matrix, new) if new else find_published(matrix, notice).everything.versions[-1:]
    options = DiffOptions(old=first, new=chosen, record=record, before=before, legacy=legacy, plot=plot)
    job, results = JobOptions(context.obj, packages or (), groups or (), no_project, no_lock).job(matrix), DiffResults()
    # One run at a time, since they share the working folder.
    with run_context(matrix, replace(read_settings(**flags), jobs=1), notice, len(chosen) + 1) as running:
        run_diff(job, options, running, results)
    if running.signal:
        raise typer.Exit(128 + running.signal)
    raise typer.Exit(print_diff(results, options, as_json=as_json))


def print_diff(results: DiffResults, options: DiffOptions, *, as_json: bool) -> int:
    """Return the exit status."""
    status, old = _status(results), str(options.old)
    if as_json:
        print_json(_as_json(results, options, status))
    if results.old and results.old.state is not State.PASS:
        start = "the command must pass" if results.old.state in FAILING else "inconclusive"
        hint = [_RUNS_DIFFERENTLY] if results.old.state in FAILING else []
        complain("\n  ".join([f"{start} on {old}", *_failure_lines(diagnose(results.old)), *hint]))
    for diff in [] if as_json else results.diffs:
        say(_headline(diff, old), _STYLES.get(diff.verdict, "bold red"))
        for line in (
            *_findings(diff, old),
            *_notes(diff, results, options),
            *(_plot(diff.layers) if options.plot else ()),
        ):
            say(f"  {line}")
    return status


def _status(results: DiffResults) -> int:
    if results.old is None or results.old.state is not State.PASS:
        return BAD_INPUT if results.old and results.old.state in FAILING else NO_ENVIRONMENT
    return worst_status(diff.verdict.status for diff in results.diffs)


def _headline(diff: ReleaseDiff, old: str) -> str:
    release, comparison = diff.result.release, diff.comparison
    if comparison is None or diff.verdict is Sameness.INCONCLUSIVE:
        return f"{release}: inconclusive: {diff.reason}"
    if diff.verdict is Sameness.FAILS:
        return f"{release}: fails, and passes on {old}"
    if diff.verdict is Sameness.SAME:
        error = f"the largest error is {comparison.worst_error:.2g}"
        return f"{release}: the same as {old}. Compared {counted(comparison)}; {error}."
    return f"{release}: different from {old}. Compared {counted(comparison)}."


def _failure_lines(diagnosis: Diagnosis) -> list[str]:
    lines = [diagnosis.message[: 2 * _LONGEST_LINE], f"at {diagnosis.path}:{diagnosis.line}" if diagnosis.path else ""]
    lines += describe(diagnosis.explanation) if diagnosis.explanation else []
    return list(filter(None, [*lines, f"Log: {diagnosis.result.log}" if diagnosis.result.log else ""]))


def _findings(diff: ReleaseDiff, old: str) -> Iterator[str]:
    if diff.verdict is Sameness.FAILS:
        yield from _failure_lines(diagnose(diff.result))
    if diff.verdict is not Sameness.DIFFERENT or diff.comparison is None:
        return
    new, first = str(diff.result.release), diff.comparison.first
    yield from (describe_dtypes(found, old, new) for found in diff.comparison.dtypes)
    if first is None:
        yield "In float32 the results are the same."
    else:
        code = "".join(source_lines(first.entry.path)[first.entry.line - 1 : first.entry.line]).strip()
        yield f"{place_of(first.entry)}: {code[:_LONGEST_LINE]}"
        yield describe_difference(first, old, new)
        for explanation in explain_text(first.new.traceback)[0][:1] if first.new and first.new.raised else ():
            yield from describe(explanation)
    if diff.module:
        error = f"{diff.module.error:.2g}" if diff.module.error < _LARGEST_ERROR else f"over {_LARGEST_ERROR}"
        yield f"The first difference is {diff.module.place}, with an error of {error}."
    if diff.causes:
        yield "What else differs up to there:"
        yield from (f"  {cause}" for cause in diff.causes)
    elif diff.is_examined and not diff.changes:
        yield "Your code ran the same lines with the same inputs and weights, so transformers itself may have changed."
    for change in diff.changes:
        place = f" at {shown_path(change.path)}:{change.line}" if change.path else ""
        yield f"Known change{place}: {change.advice.title} [{change.advice.change}]"
        yield f"  Fix: {change.advice.fix}"
    yield from (f"Known upstream bug: {bug}" for bug in diff.upstream_bugs)
    if others := [test for test in diff.comparison.tests if not first or test != first.entry.test]:
        more = f" and {len(others) - _MOST_TESTS} more" if len(others) > _MOST_TESTS else ""
        yield f"Other tests that differ: {', '.join(others[:_MOST_TESTS])}{more}"


def _notes(diff: ReleaseDiff, results: DiffResults, options: DiffOptions) -> Iterator[str]:
    if diff.verdict is not Sameness.SAME or diff.comparison is None:
        return
    yield from (f"Note: {note}" for note in diff.comparison.notes)
    for model_type, length, limits in results.unreached:
        hint = " --short shrinks the window." if "window" in limits and options.record.flags == ["--tiny"] else ""
        yield describe_unreached(model_type, length, limits) + hint
    if diff.printed:
        yield "Note: the program printed other lines:"
    for pair in diff.printed:
        for release, line in zip((options.old, diff.result.release), pair, strict=True):
            yield f"  {release}: {line[:_LONGEST_LINE]}"


def _plot(layers: Mapping[str, float]) -> Iterator[str]:
    if layers:
        yield f"The error after each layer, on a log scale. The tolerance is {TOLERANCE:g}, at the mark."
    width, mark = max(map(len, layers), default=0), round(_BAR * (1 + math.log10(TOLERANCE) / _DECADES))
    for name, error in layers.items():
        filled = min(round(_BAR * (1 + math.log10(max(error, 10**-_DECADES)) / _DECADES)), _BAR)
        bar = ("#" * filled).ljust(_BAR)
        yield f"  {name:<{width}} {bar[:mark]}|{bar[mark:]} {error:.1e}"


def _as_json(results: DiffResults, options: DiffOptions, status: int) -> dict[str, object]:
    return {
        "format": 1,
        "status": status,
        "old": options.old,
        "old_failure": _failure_record(diagnose(results.old)) if results.old and not results.diffs else None,
        "unreached": [{"model": name, "longest": length, **limits} for name, length, limits in results.unreached],
        "results": [_diff_record(diff, str(options.old)) for diff in results.diffs],
    }


def _failure_record(diagnosis: Diagnosis) -> dict[str, object]:
    change = diagnosis.explanation and as_record(diagnosis.explanation)
    return {"message": diagnosis.message, "path": diagnosis.path, "line": diagnosis.line, "change": change}


def _diff_record(diff: ReleaseDiff, old: str) -> dict[str, object]:
    comparison, new = diff.comparison, str(diff.result.release)
    first = comparison.first if comparison and diff.verdict is Sameness.DIFFERENT else None
    return {
        "release": new,
        "verdict": diff.verdict,
        "reason": diff.reason or None,
        "compared": {kind.value: count for kind, count in comparison.compared.items()} if comparison else {},
        "largest_agreeing_error": comparison and comparison.worst_error,
        "difference": first
        and {
            "kind": first.kind,
            "text": describe_difference(first, old, new),
            "path": shown_path(first.entry.path),
            "line": first.entry.line,
            "test": first.entry.test or None,
            "pass": first.entry.step or None,
            "result": first.entry.differs_in or None,
            "error": first.error if 0 < first.error < math.inf else None,
            "module": diff.module and diff.module._asdict(),
        },
        "dtypes": [dict(zip(("model", "old", "new"), found, strict=False)) for found in comparison.dtypes]
        if comparison
        else [],
        "differing_tests": comparison.tests if comparison else [],
        "causes": diff.causes,
        "changes": [{**asdict(change.advice), "path": change.path, "line": change.line} for change in diff.changes],
        "upstream_bugs": diff.upstream_bugs,
        "layers": diff.layers,
        "notes": comparison.notes if comparison else [],
        "printed": [{"old": before, "new": after} for before, after in diff.printed],
        "failure": _failure_record(diagnose(diff.result)) if diff.verdict is Sameness.FAILS else None,
        "log": diff.result.log,
    }
