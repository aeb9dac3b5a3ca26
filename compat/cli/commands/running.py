"""Runs the suite and prints what came of it, for `kvcompat run` and for nox sessions alike."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...matrix.errors import SUCCESS, InputError
from ...matrix.record.config import Matrix
from ...matrix.record.expectations import Expectations
from ...matrix.record.results import Result
from ...matrix.record.source_bundle import other_checkout
from ...matrix.releases import Release, compact
from ...matrix.reports.junit import junit_xml
from ...matrix.runs.runner import Request, Run, run_suite
from ...matrix.runs.shards import Part, Shard, save_part
from ...matrix.system.files import write_atomically
from ...matrix.system.settings import Settings
from ..render.conclusion import last_line, with_every_minor
from ..render.features import print_differences, print_everything
from ..render.progress import Display
from ..render.summaries import run_summary
from ..render.terminal import notice, print_json, say

_SHOWN_FOR_EACH_RELEASE = 10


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
