"""The `run` command. Nox sessions run the suite and print its results in the same way."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.environments.installed import find_installed
from ...matrix.errors import SUCCESS, InputError
from ...matrix.record.config import Matrix, bundled_matrix, load_matrix
from ...matrix.record.expectations import Expectations
from ...matrix.record.published import select
from ...matrix.record.results import Result
from ...matrix.record.source_bundle import other_checkout
from ...matrix.releases import Release, compact
from ...matrix.reports.junit import junit_xml
from ...matrix.runs.runner import Request, Run, run_suite
from ...matrix.runs.shards import Part, Shard, save_part
from ...matrix.system.files import write_atomically
from ...matrix.system.settings import Settings, read_settings
from ..render.conclusion import last_line, with_every_minor
from ..render.features import print_differences, print_everything
from ..render.progress import Display
from ..render.summaries import run_summary
from ..render.terminal import notice, print_json, say
from .options import OUT, AllowSkips, AllPatches, Flags, Fresh, Json, MatrixPath, Versions, with_settings

_SHOWN_FOR_EACH_RELEASE = 10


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


def run_and_print(
    matrix: Matrix,
    settings: Settings,
    request: Request,
    *,
    as_json: bool = False,
    shard: Shard | None = None,
    out: Path | None = None,
    verbose: bool = False,
) -> int:
    whole, shard = tuple(request.releases), shard or Shard()
    if request.installed:
        notice(f"Testing transformers {request.installed.version} in {request.installed.package}")
    else:
        request = replace(request, releases=shard.choose(whole))
    if out:
        make_folder(out)
    if checkout := other_checkout(matrix):
        notice(f"This tests the installed kvcompat, which differs from {checkout}. To test that: pip install -e .")
    with Display(len(request.releases)).shown() as display:
        run = run_suite(matrix, settings, request, display)
    if out:
        _write_out(Part(shard, whole, settings.device, run.code, run.results), request.releases, out)
    suite = run.suite
    if as_json:
        print_json({"status": run.status, "results": [result.to_json() for result in run.results]})
    elif suite:
        _print_run(run, request, matrix, suite.expectations, verbose=verbose)
    if len(request.releases) > 1 and (lost := [result.release for result in run.results if result.error]):
        notice(f"No result for {', '.join(compact(lost, request.releases))}; the errors are above")
    for reason in {result.why_unrecordable for result in run.results} - {""}:
        notice(f"This run cannot be recorded or merged: {reason}")
    if run.recorded:
        notice(f"Recorded {run.recorded} of {len(request.releases)} releases in {matrix.path}")
    if run.signal:
        notice(f"Interrupted after {len(run.results)} of {len(request.releases)} releases")
    if suite and not as_json:
        say(f"\n{last_line(run, request, matrix)}", "bold green" if run.status == SUCCESS else "bold red")
    return run.status


def make_folder(out: Path) -> None:
    """Before the run, so that a bad folder costs none."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from error


def _write_out(part: Part, asked: Sequence[Release], out: Path) -> None:
    finished = {result.release for result in part.results}
    lost = [Result(r, error="the run was interrupted") for r in asked if r not in finished]
    if not lost:
        save_part(part, out)
    shown = [*part.results, *lost]
    write_atomically(out / f"junit-{part.name}.xml", junit_xml(shown))
    write_atomically(out / f"summary-{part.name}.md", run_summary(shown).encode(errors="replace"))
    notice(f"Wrote the results to {out}")


def _print_run(run: Run, request: Request, matrix: Matrix, expectations: Expectations, *, verbose: bool) -> None:
    measured = [result for result in run.results if not result.error]
    if request.pytest_arguments:
        # Whoever passes -v or -s wants to see what pytest printed.
        for result in run.results:
            with suppress(OSError):
                say(Path(result.log).read_text(errors="replace"))
    if verbose or request.pytest_arguments:
        print_everything(measured)
    else:
        print_differences(measured, expectations.parts, with_every_minor(request.releases, matrix))
    for result in measured:
        print_surprises(result)
        if matrix.project and result.status != SUCCESS:
            say(f"  to run it yourself: kvcompat exec {result.release} --project")
    if request.pytest_arguments and measured:
        say("This run was filtered: it covers only the chosen tests, and is not recorded.")


def print_surprises(result: Result) -> None:
    if result.status == SUCCESS:
        return
    surprises = result.surprises
    say(f"\n{result.release}", "bold red")
    for verdict in surprises[:_SHOWN_FOR_EACH_RELEASE]:
        first_line = verdict.detail.strip().partition("\n")[0][:300]
        say(f"  {verdict.state}: {verdict.test}: {first_line}")
    if len(surprises) > _SHOWN_FOR_EACH_RELEASE:
        say(f"  and {len(surprises) - _SHOWN_FOR_EACH_RELEASE} more")
    if not surprises:
        say(f"  {result.error or 'not run: some features have no test'}")
    say(f"  log: {result.log}")
