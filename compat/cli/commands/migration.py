"""The commands for downstream maintainers. Each imports its work late, so that the others start quickly."""

import math
from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.declarations import find_declared, require_declared
from ...matrix.downstream.project import find_root
from ...matrix.environments.context import run_context
from ...matrix.errors import InputError
from ...matrix.record.config import FILE_NAME, Matrix, bundled_matrix, load_matrix
from ...matrix.record.published import find_published, one_release, select
from ...matrix.releases import Release
from ...matrix.runs.shards import Shard
from ...matrix.system.settings import read_settings
from ...migrate.diff.options import DEFAULT_MAX_GIGABYTES, RecordOptions
from ..render.terminal import notice, say
from .jobs import Groups, JobOptions, MaxRecord, NoLock, NoProject, SameAs, Short, Tiny, With, without_suite_packages
from .options import AllowSkips, AllPatches, Flags, Json, MatrixPath, Versions, with_settings


class ScanFormat(str, Enum):
    text = "text"
    json = "json"
    github = "github"
    sarif = "sarif"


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
    """Measure on which releases the command after -- passes."""
    from ...migrate.diff.same_as import runner_for
    from ...migrate.range.plan import RangeOptions, choose_mode, plan_range
    from ...migrate.range.run import run_range
    from ...migrate.range.summary import RangeReport
    from .ranges import RangeDisplay, print_range

    mode = choose_mode(check=check, write=write, shard=shard)
    matrix = without_suite_packages(load_matrix(matrix_path))
    if not context.obj and not matrix.project:
        raise InputError("range takes a command after --, as in: kvcompat range -- pytest")
    old, record = _same_as(matrix, same_as, tiny=tiny), _record_options(tiny=tiny, short=short, gigabytes=max_record)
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


def _same_as(matrix: Matrix, text: str | None, *, tiny: bool) -> Release | None:
    if tiny and text is None:
        raise InputError("--tiny goes with --same-as")
    return None if text is None else one_release(matrix, text, "--same-as")


def _record_options(*, tiny: bool, short: bool, gigabytes: float = DEFAULT_MAX_GIGABYTES) -> RecordOptions:
    if short and not tiny:
        raise InputError("--short goes with --tiny")
    if not math.isfinite(gigabytes):
        raise InputError("--max-record must be a number of gigabytes")
    return RecordOptions(tiny=tiny, short=short, max_gigabytes=gigabytes)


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
    """Tell whether the command after -- computes the same on two releases, and if not, where they part."""
    from ...migrate.diff.run import DiffOptions, DiffResults, run_diff
    from .diffs import print_diff

    matrix = without_suite_packages(load_matrix(matrix_path))
    if not context.obj and not matrix.project:
        raise InputError("diff takes a command after --, as in: kvcompat diff 4.44 5.27 -- python demo.py")
    record, first = _record_options(tiny=tiny, short=short, gigabytes=max_record), one_release(matrix, old, "OLD")
    chosen = select(matrix, new) if new else find_published(matrix, notice).everything.versions[-1:]
    options = DiffOptions(old=first, new=chosen, record=record, before=before, legacy=legacy, plot=plot)
    job, results = JobOptions(context.obj, packages or (), groups or (), no_project, no_lock).job(matrix), DiffResults()
    # One run at a time, since they share the working folder.
    with run_context(matrix, replace(read_settings(**flags), jobs=1), notice, len(chosen) + 1) as running:
        run_diff(job, options, running, results)
    if running.signal:
        raise typer.Exit(128 + running.signal)
    raise typer.Exit(print_diff(results, options, as_json=as_json))


def init(
    context: typer.Context,
    versions: Versions = None,
    packages: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PACKAGE", help="What the tests need, in place of init's choice."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the workflow installs kvcompat from, as pip takes it.")
    ] = None,
    same_as: SameAs = None,
    tiny: Tiny = False,
    short: Short = False,
) -> None:
    """Give this project a matrix.toml, a noxfile and a workflow. A command after -- replaces pytest."""
    from ...migrate.init.needs import choose_test_needs
    from ...migrate.init.own_source import ASK_FOR_SOURCE, own_source
    from ...migrate.init.scaffold import NOXFILE, WORKFLOW, scaffold

    root = find_root(Path.cwd()) or Path.cwd()
    needs, chosen_from = (packages, "--with") if packages else choose_test_needs(root)
    source = source or own_source()
    old, record = _same_as(bundled_matrix(), same_as, tiny=tiny), _record_options(tiny=tiny, short=short)
    check = [f"--same-as={old}", *record.flags] if old else []
    for path, is_new in scaffold(root, bundled_matrix(), versions or [], context.obj, needs, source, check).items():
        say(f"{'Wrote' if is_new else 'Kept the existing'} {path}")
        if is_new and path.name == FILE_NAME:
            found = (
                f"Test dependencies, from {chosen_from}: {', '.join(needs)}" if needs else "Found no test dependencies"
            )
            say(f"  {found}\n  To change them, edit `install` in {FILE_NAME}.")
        if is_new and path.match(WORKFLOW):
            say(
                f"  It installs kvcompat from {source}"
                if source
                else f"  It stops until it has a source. {ASK_FOR_SOURCE}"
            )
        if path.name == "noxfile.py" and path.is_file() and b"add_sessions" not in path.read_bytes():
            say("Add this to it:\n" + "".join(f"    {line}\n" for line in NOXFILE.splitlines()[2:] if line))
    command = " ".join(["kvcompat range --check", *check])
    say(f"Next: `nox -s compat-4.54` runs one release, and `{command}` the declared range.")


def scan(
    paths: Annotated[list[Path], typer.Argument(help="Python files, notebooks and folders.")],
    to: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="List what fails on 5.27, or anywhere in 4.50..5.27.")
    ] = None,
    form: Annotated[
        ScanFormat, typer.Option("--format", case_sensitive=False, help="How to show it.")
    ] = ScanFormat.text,
    as_json: Json = False,
    fix: Annotated[bool, typer.Option("--fix", help="Rewrite the files, so that they behave as on --keep.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print the edits of --fix, and change nothing.")] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="RELEASE", help="The release on which the code is right; its pin by default.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="List every place, and not each kind once.")] = False,
) -> None:
    """List the lines that other releases break, or rewrite them, without running anything."""
    shown = "json" if as_json else form.value
    if fix or diff:
        from .fixing import fix_and_print

        if to:
            raise InputError("--fix covers every release from --keep to the newest, so it takes no --to")
        raise typer.Exit(fix_and_print(paths, keep, shown, as_diff=diff, verbose=verbose))
    if keep:
        raise InputError("--keep goes with --fix or --diff")
    from .findings import scan_and_print

    raise typer.Exit(scan_and_print(paths, to or [], shown, verbose=verbose))


def explain(
    file: Annotated[Path | None, typer.Argument(help="A traceback; standard input by default.")] = None,
    as_json: Json = False,
) -> None:
    """Name the change of transformers behind a traceback."""
    from .explanations import explain_and_print

    raise typer.Exit(explain_and_print(file, as_json=as_json))
