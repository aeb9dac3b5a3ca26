"""The commands for downstream maintainers. Each imports its work late, so that the others start quickly."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.declarations import find_declared, require_declared
from ...matrix.downstream.project import find_root
from ...matrix.errors import InputError
from ...matrix.record.config import FILE_NAME, bundled_matrix, load_matrix
from ...matrix.runs.shards import Shard
from ...matrix.system.settings import read_settings
from ..render.terminal import notice, say
from .jobs import Groups, JobOptions, NoLock, NoProject, With, without_suite_packages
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
) -> None:
    """Measure on which releases the command after -- passes."""
    from ...migrate.range.plan import RangeOptions, choose_mode, plan_range
    from ...migrate.range.run import run_range
    from ...migrate.range.summary import RangeReport
    from .ranges import RangeDisplay, print_range

    mode = choose_mode(check=check, write=write, shard=shard)
    matrix = without_suite_packages(load_matrix(matrix_path))
    if not context.obj and not matrix.project:
        raise InputError("range takes a command after --, as in: kvcompat range -- pytest")
    others: dict[str, object] = {
        name.replace("_", "-"): flags[name] for name in ("device", "torch_from", "main", "cache_dir")
    }
    others["matrix"] = matrix_path
    job_options = JobOptions(context.obj, packages or (), groups or (), no_project, no_lock, others)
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
        report = RangeReport(options, plan, run_range(job, plan, matrix, settings, display, fresh=fresh))
    print_range(report, job_options, as_json=as_json)
    raise typer.Exit(report.status)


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
) -> None:
    """Give this project a matrix.toml, a noxfile and a workflow. A command after -- replaces pytest."""
    from ...migrate.init.needs import choose_test_needs
    from ...migrate.init.own_source import ASK_FOR_SOURCE, own_source
    from ...migrate.init.scaffold import NOXFILE, WORKFLOW, scaffold

    root = find_root(Path.cwd()) or Path.cwd()
    needs, chosen_from = (packages, "--with") if packages else choose_test_needs(root)
    source = source or own_source()
    for path, is_new in scaffold(root, bundled_matrix(), versions or [], context.obj, needs, source).items():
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
    say("Next: `nox -s compat-4.54` runs one release, and `kvcompat range --check` the declared range.")


def scan(
    paths: Annotated[list[Path], typer.Argument(help="Python files, notebooks and folders.")],
    to: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="List what fails on 5.27, or anywhere in 4.50..5.27.")
    ] = None,
    form: Annotated[
        ScanFormat, typer.Option("--format", case_sensitive=False, help="How to show it.")
    ] = ScanFormat.text,
    as_json: Json = False,
) -> None:
    """List the lines that other releases break, without running anything."""
    from .findings import scan_and_print

    raise typer.Exit(scan_and_print(paths, to or [], "json" if as_json else form.value))


def explain(
    file: Annotated[Path | None, typer.Argument(help="A traceback; standard input by default.")] = None,
    as_json: Json = False,
) -> None:
    """Name the change of transformers behind a traceback."""
    from .explanations import explain_and_print

    raise typer.Exit(explain_and_print(file, as_json=as_json))
