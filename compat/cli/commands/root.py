"""The commands and their options."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.environments.execute import execute
from ...matrix.errors import HOLDS, NO_ENVIRONMENT, InputError, KvcompatError
from ...matrix.record.config import load_matrix
from ...matrix.runs.runner import Request
from ...matrix.runs.shards import Shard
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.terminal import complain, notice, say
from .machines import merge, releases
from .migration import explain, init, range_, scan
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
from .pinning import pin_and_print
from .reporting import report
from .running import run_and_print

OUT = Path("kvcompat-results")

app = typer.Typer(
    help="Measure which transformers releases support each KV-cache feature.",
    epilog="Exit status: 0 holds, 1 an incompatibility or a wrong pin, 2 bad input, 3 no environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def run(
    context: typer.Context,
    versions: Versions = None,
    all_patches: AllPatches = False,
    fresh: Fresh = False,
    write: Annotated[bool, typer.Option("--write", help="Record the support in matrix.toml.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, for `merge`.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help=f"Write results, JUnit and a summary here; with --shard, {OUT}."),
    ] = None,
    jobs: Jobs = None,
    device: Device = None,
    timeout: Timeout = None,
    fork: Fork = None,
    torch_from: TorchFrom = None,
    main: Main = None,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Run only what matrix.toml has no current evidence for.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every feature, and every reason.")] = False,
) -> None:
    """Run the suite, by default on every minor. Arguments after -- go to pytest."""
    matrix = load_matrix(matrix_path)
    settings = read_settings(
        jobs=jobs, device=device, timeout=timeout, fork=fork, torch_from=torch_from, main=main, cache_dir=cache_dir
    )
    request = Request(matrix.catalog.select(versions or [], all_patches=all_patches), context.obj, fresh, write, stale)
    part = None if shard is None else Shard.parse(shard)
    out = out or (OUT if part else None)
    raise typer.Exit(run_and_print(matrix, settings, request, as_json=as_json, shard=part, out=out, verbose=verbose))


@app.command("exec", context_settings={"allow_extra_args": True})
def exec_(
    context: typer.Context,
    version: Annotated[str, typer.Argument(help="4.54, 4.54.0 or main.")],
    device: Device = None,
    torch_from: TorchFrom = None,
    main: Main = None,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
) -> None:
    """Run the command after -- inside one release's environment."""
    matrix = load_matrix(matrix_path)
    chosen = matrix.catalog.select([version])
    if len(chosen) != 1 or context.args or not context.obj:
        raise InputError("exec takes one release and a command: kvcompat exec 4.54 -- python script.py")
    settings = read_settings(device=device, torch_from=torch_from, main=main, cache_dir=cache_dir)
    raise typer.Exit(execute(matrix, settings, chosen[0], context.obj, notice))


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


app.command()(report)
app.command()(merge)
app.command()(releases)
app.command("range")(range_)
app.command()(init)
app.command()(scan)
app.command()(explain)


def main(arguments: Sequence[str] | None = None) -> int:
    own = list(sys.argv[1:] if arguments is None else arguments)
    passed_on: list[str] = []
    # The parser would mix what follows `--` into the versions.
    if "--" in own and own[0] in ("run", "exec", "range", "init"):
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    try:
        app(args=own, prog_name="kvcompat", obj=passed_on)
    except SystemExit as stop:
        return int(stop.code or HOLDS)
    except KvcompatError as error:
        complain(str(error))
        return error.status
    except OSError as error:
        complain(str(error))
        return NO_ENVIRONMENT
    return HOLDS
