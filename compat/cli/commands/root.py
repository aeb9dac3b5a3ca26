"""The commands and their options."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ...matrix.downstream.installation import execute_job
from ...matrix.environments.execute import execute
from ...matrix.environments.installed import find_installed
from ...matrix.errors import NO_ENVIRONMENT, SUCCESS, InputError, KvcompatError
from ...matrix.logins import redact
from ...matrix.record.config import bundled_matrix, load_matrix
from ...matrix.record.published import select
from ...matrix.runs.runner import Request
from ...matrix.runs.shards import Shard
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.terminal import complain, notice, say
from .jobs import Groups, JobOptions, NoLock, NoProject, With, without_suite_packages
from .machines import merge, releases
from .migration import diff, explain, init, range_, scan
from .models import models
from .options import OUT, AllowSkips, AllPatches, CacheDir, Flags, Fresh, Json, MatrixPath, Versions, with_settings
from .pinning import pin_and_print
from .reporting import report
from .running import run_and_print


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if "message" in vars(error):  # The parser prints its own errors, and they quote the arguments.
                vars(error)["message"] = redact(str(vars(error)["message"]))
            raise


app = typer.Typer(
    cls=_Commands,
    help="Measure which transformers releases support each KV-cache feature.",
    epilog="Exit status: 0 success, 1 an incompatibility or a wrong pin, 2 bad input, 3 no environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"kvcompat {metadata.version('kvcompat')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
@with_settings()
def run(
    context: typer.Context,
    flags: Flags,
    versions: Versions = None,
    all_patches: AllPatches = False,
    fresh: Fresh = False,
    write: Annotated[bool, typer.Option("--write", help="Record the support in matrix.toml.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, for `merge`.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help=f"Write results, JUnit and a summary here; with --shard, {OUT}."),
    ] = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Run only what matrix.toml has no current results for.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every feature, and every reason.")] = False,
    allow_skips: AllowSkips = False,
    here: Annotated[bool, typer.Option("--here", help="Test the installed transformers, and install nothing.")] = False,
    require_flash_attn: Annotated[
        bool, typer.Option("--require-flash-attn", help="With --device cuda, do not fall back on PyTorch's kernel.")
    ] = False,
) -> None:
    """Run the suite, by default on every minor. Arguments after -- go to pytest."""
    matrix = load_matrix(matrix_path)
    settings = read_settings(**flags, require_flash_attn="1" if require_flash_attn else None)
    part = None if shard is None else Shard.parse(shard)
    if not here:
        chosen = select(matrix, versions or [], all_patches=all_patches)
        request = Request(chosen, context.obj, fresh, write, stale, allow_skips)
    elif versions or all_patches or stale or flags["main"]:
        raise InputError(
            "--here tests the installed transformers, so it takes no version, --all-patches, --stale or --main"
        )
    else:
        matrix, installed = bundled_matrix() if matrix.project else matrix, find_installed(settings.torch_from)
        request = Request([installed.release], context.obj, write=write, installed=installed, parts=part or Shard())
    out = out or (OUT if part else None)
    raise typer.Exit(run_and_print(matrix, settings, request, as_json=as_json, shard=part, out=out, verbose=verbose))


@app.command("exec", context_settings={"allow_extra_args": True})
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
    """Run the command after -- inside one release's environment."""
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


@app.command()
def pin(
    check: Annotated[bool, typer.Option("--check", help="Fail if pyproject.toml differs.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Update pyproject.toml.")] = False,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    """Derive each extra's transformers range from matrix.toml."""
    if check and write:
        raise InputError("give --check or --write, not both")
    raise typer.Exit(pin_and_print(load_matrix(matrix_path), check=check, write=write, as_json=as_json))


@app.command()
def clean(cache_dir: CacheDir = None) -> None:
    """Delete the stored environments, results and logs."""
    store = Store(read_settings(cache_dir=cache_dir).cache_dir)
    say(f"Removed {store.root}" if store.clean() else f"Nothing to remove in {store.root.parent}")


app.command()(models)
app.command()(report)
app.command()(merge)
app.command()(releases)
app.command()(diff)
app.command("range")(range_)
app.command()(init)
app.command()(scan)
app.command()(explain)


def main(arguments: Sequence[str] | None = None) -> int:
    own = list(sys.argv[1:] if arguments is None else arguments)
    passed_on: list[str] = []
    # The parser would mix what follows `--` into the versions.
    if "--" in own and own[0] in ("run", "exec", "range", "diff", "init"):
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    try:
        app(args=own, prog_name="kvcompat", obj=passed_on)
    except SystemExit as stop:
        return int(stop.code or SUCCESS)
    except KvcompatError as error:
        complain(str(error))
        return error.status
    except OSError as error:
        complain(str(error))
        return NO_ENVIRONMENT
    return SUCCESS
