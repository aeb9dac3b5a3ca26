"""The `exec` command."""

from dataclasses import replace
from typing import Annotated

import typer

from ...matrix.downstream.installation import execute_job
from ...matrix.environments.execute import execute
from ...matrix.errors import InputError
from ...matrix.record.config import load_matrix
from ...matrix.record.published import select
from ...matrix.system.settings import read_settings
from ..render.terminal import notice
from .jobs import Groups, JobOptions, NoLock, NoProject, With, without_suite_packages
from .options import Flags, MatrixPath, with_settings


@with_settings("jobs", "timeout", "fork")
def exec_(
    context: typer.Context,
    flags: Flags,
    version: Annotated[str, typer.Argument(help="4.54, 4.54.0 or main.")],
    matrix_path: MatrixPath = None,
    project: Annotated[
        bool, typer.Option("--project", help="Install the project around here, as `range` does.")
    ] = False,
    packages: With = None,
    groups: Groups = None,
    no_project: NoProject = False,
    no_lock: NoLock = False,
) -> None:
    matrix = load_matrix(matrix_path)
    chosen = select(matrix, [version])
    if len(chosen) != 1 or context.args or not (context.obj or (project and matrix.project)):
        raise InputError("exec takes one release and a command: kvcompat exec 4.54 -- python script.py")
    if project and no_project:
        raise InputError("give --project or --no-project, not both")
    settings = read_settings(**flags)
    if not (project or packages or groups or no_project or no_lock):
        raise typer.Exit(execute(matrix, settings, chosen[0], context.obj, notice))
    job = JobOptions(context.obj, packages or (), groups or (), no_project, no_lock).job(matrix)
    job = replace(job, provides_kvcompat=job.provides_kvcompat or not project)
    raise typer.Exit(execute_job(without_suite_packages(matrix), settings, chosen[0], job, notice))
