"""The commands for downstream maintainers. Each imports its work late, so that the others start quickly."""

from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.declarations import find_declared, require_declared
from ...matrix.downstream.own_tests import project_job
from ...matrix.downstream.project import find_root
from ...matrix.downstream.trials import Job
from ...matrix.errors import InputError
from ...matrix.record.config import bundled_matrix, load_matrix
from ...matrix.system.settings import read_settings
from ..render.terminal import say
from .options import (
    AllPatches,
    CacheDir,
    Device,
    Fork,
    Fresh,
    Jobs,
    Json,
    Main,
    MatrixPath,
    Timeout,
    TorchFrom,
    Versions,
)

_WITH_HELP = "Also install a requirement, a folder, `.[extra]` or a requirements file. May be repeated."


class ScanFormat(str, Enum):
    text = "text"
    json = "json"
    github = "github"
    sarif = "sarif"


def range_(
    context: typer.Context,
    versions: Versions = None,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Run every minor, and infer nothing.")] = False,
    all_patches: AllPatches = False,
    fresh: Fresh = False,
    packages: Annotated[list[str] | None, typer.Option("--with", metavar="PACKAGE", help=_WITH_HELP)] = None,
    no_project: Annotated[bool, typer.Option("--no-project", help="Do not install the project around here.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Fail if the declared range admits a failure.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Declare the measured range.")] = False,
    declared_in: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the range is declared.")] = None,
    jobs: Jobs = None,
    device: Device = None,
    timeout: Timeout = None,
    fork: Fork = None,
    torch_from: TorchFrom = None,
    main: Main = None,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    """Measure on which releases the command after -- passes."""
    from ...migrate.range.ranging import Question, with_declared_patches
    from .ranges import range_and_print

    if check and write:
        raise InputError("give --check or --write, not both")
    matrix = load_matrix(matrix_path)
    if matrix.is_bundled:  # Its packages are the suite's, and would hide those that a project forgot.
        matrix = replace(matrix, packages=())
    if not context.obj and not matrix.project:
        raise InputError("range takes a command after --, as in: kvcompat range -- pytest")
    own = project_job(matrix, matrix.project) if matrix.project else Job((), find_root(Path.cwd()))
    root, folder = None if no_project else own.root, Path.cwd() if context.obj else own.folder
    named = [(text, Path.cwd()) for text in packages or []]
    job = Job(context.obj or own.command, root, [*(own.packages if root else ()), *named], folder)
    declared = (require_declared if check or write or declared_in else find_declared)(root, declared_in)
    if write and declared:
        declared.require_writable()
    releases = matrix.catalog.select(versions or [], all_patches=all_patches)
    if check:
        releases = with_declared_patches(releases, matrix.catalog, declared)
    settings = read_settings(
        jobs=jobs, device=device, timeout=timeout, fork=fork, torch_from=torch_from, main=main, cache_dir=cache_dir
    )
    question = Question(job, releases, declared, exhaustive or all_patches, fresh, check, write)
    raise typer.Exit(range_and_print(matrix, settings, question, as_json=as_json))


def init(context: typer.Context, versions: Versions = None) -> None:
    """Give this project a matrix.toml, a noxfile and a workflow. A command after -- replaces pytest."""
    from ...migrate.scaffold import NOXFILE, scaffold

    root = find_root(Path.cwd()) or Path.cwd()
    for path, is_new in scaffold(root, bundled_matrix(), versions or [], context.obj).items():
        say(f"{'Wrote' if is_new else 'Kept the existing'} {path}")
        if path.name == "noxfile.py" and path.is_file() and b"add_sessions" not in path.read_bytes():
            say("Add this to it:\n" + "".join(f"    {line}\n" for line in NOXFILE.splitlines()[2:] if line))
    say("Next: `nox -s compat-4.54` runs one release, and `kvcompat run --write` records all for `report` and `pin`.")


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
