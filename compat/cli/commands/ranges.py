"""The `range` command."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.command_runner import RunResult
from ...matrix.downstream.declarations import find_declared, require_declared
from ...matrix.downstream.lost_tests import describe_lost
from ...matrix.errors import InputError
from ...matrix.record.config import load_matrix
from ...matrix.releases import compact
from ...matrix.runs.shards import Shard
from ...matrix.states import State
from ...matrix.system.settings import read_settings
from ...migrate.diff.options import DEFAULT_MAX_GIGABYTES
from ...migrate.diff.same_as import runner_for
from ...migrate.range.plan import RangeOptions, choose_mode, plan_range
from ...migrate.range.run import run_range
from ...migrate.range.segments import Segment, shown_state
from ...migrate.range.summary import RangeReport
from ..render.progress import Display
from ..render.terminal import notice, print_json, say
from .explanations import as_record, describe
from .jobs import (
    Groups,
    JobOptions,
    MaxRecord,
    NoLock,
    NoProject,
    SameAs,
    Short,
    Tiny,
    With,
    record_options,
    same_as_release,
    without_suite_packages,
)
from .options import AllowSkips, AllPatches, Flags, Json, MatrixPath, Versions, with_settings
from .range_notes import conclude

_MOST_SUSPECTS = 4
_LONGEST_MESSAGE = 400


@with_settings()
def range_(
    context: typer.Context,
    flags: Flags,
    versions: Versions = None,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Run the releases that --check would.")] = False,
    all_patches: AllPatches = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start an interrupted run again.")] = False,
    packages: With = None,
    no_project: NoProject = False,
    check: Annotated[bool, typer.Option("--check", help="Fail if an allowed release fails.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Declare the measured range.")] = False,
    declared_in: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the range is declared.")] = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    groups: Groups = None,
    no_lock: NoLock = False,
    allow_skips: AllowSkips = False,
    fail_on_deprecation: Annotated[
        bool, typer.Option("--fail-on-deprecation", help="Fail if the code causes a deprecation warning.")
    ] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="With --check, run part I of N.")] = None,
    same_as: SameAs = None,
    tiny: Tiny = False,
    short: Short = False,
    max_record: MaxRecord = DEFAULT_MAX_GIGABYTES,
) -> None:
    mode = choose_mode(check=check, write=write, shard=shard)
    matrix = without_suite_packages(load_matrix(matrix_path))
    if not context.obj and not matrix.project:
        raise InputError("range takes a command after --, as in: kvcompat range -- pytest")
    old, record = (
        same_as_release(matrix, same_as, tiny=tiny),
        record_options(tiny=tiny, short=short, gigabytes=max_record),
    )
    others = _environment_options(flags, matrix_path)
    job_options = JobOptions(context.obj, packages or (), groups or (), no_project, no_lock, others, old, record.flags)
    job = job_options.job(matrix)
    declared = (require_declared if check or write or declared_in else find_declared)(job.root, declared_in)
    if write and declared:
        declared.require_writable()
    settings = read_settings(**flags)
    options = RangeOptions(
        versions=versions or (),
        declared=declared,
        mode=mode,
        exhaustive=exhaustive,
        all_patches=all_patches,
        shard=Shard() if shard is None else Shard.parse(shard),
        allow_skips=allow_skips,
        fail_on_deprecation=fail_on_deprecation,
    )
    plan = plan_range(options, matrix, notice)
    if job.root:
        notice(f"Project: {job.root}")
    display = RangeDisplay(len(plan.releases))
    with display.shown():
        results = run_range(partial(runner_for, job, old, record), plan, matrix, settings, display, fresh=fresh)
    report = RangeReport(options, plan, results)
    print_range(report, job_options, as_json=as_json)
    raise typer.Exit(report.status)


def _environment_options(flags: Flags, matrix_path: Path | None) -> dict[str, object]:
    names = "device", "torch_from", "main", "cache_dir"
    return {**{name.replace("_", "-"): flags[name] for name in names}, "matrix": matrix_path}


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
