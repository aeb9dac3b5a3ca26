"""The `models` command."""

from pathlib import Path
from typing import Annotated

import typer
from packaging.requirements import InvalidRequirement, Requirement

from ...matrix.errors import InputError
from ...matrix.record.config import Matrix, load_matrix
from ...matrix.record.models import Cause, ModelTable
from ...matrix.record.models_file import known_table, path_beside
from ...matrix.record.published import one_release, select
from ...matrix.releases import Release, in_order
from ...matrix.reports.model_names import did_you_mean
from ...matrix.runs.model_comparisons import script_name
from ...matrix.runs.model_runs import ModelRequest, ModelRun, matrix_for_models, run_models
from ...matrix.runs.model_shards import record_models, save_shard
from ...matrix.runs.model_sources import find_source
from ...matrix.runs.shards import Shard
from ...matrix.states import State
from ...matrix.system.files import write_atomically
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render import models as shown
from ..render.progress import Display
from ..render.summaries import titled_lists
from ..render.terminal import complain, notice, print_json, say
from .options import OUT, AllPatches, Flags, Fresh, Json, MatrixPath, Scripts, Versions, with_settings
from .running import make_folder

_MODEL_HELP = "A model type, a folder or a Hub name; only its config is read. May be repeated."
_AGAINST_HELP = "Compare with this release, on the same weights."
_WITH_HELP = "Also install a requirement that a model's own code needs. May be repeated."


@with_settings()
def models(
    flags: Flags,
    versions: Versions = None,
    names: Annotated[list[str] | None, typer.Option("--model", metavar="NAME", help=_MODEL_HELP)] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run a model's own code.")] = False,
    packages: Annotated[list[str] | None, typer.Option("--with", metavar="PACKAGE", help=_WITH_HELP)] = None,
    write: Annotated[bool, typer.Option("--write", help="Record the results in models.json.")] = False,
    all_patches: AllPatches = False,
    fresh: Fresh = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, for `merge`.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help=f"Write the results here; with --shard, {OUT}.")
    ] = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    legacy: Annotated[bool, typer.Option("--legacy", help="Check legacy mode in place of the shims.")] = False,
    against: Annotated[str | None, typer.Option(metavar="VERSION", help=_AGAINST_HELP)] = None,
    scripts: Scripts = None,
) -> None:
    matrix, part = load_matrix(matrix_path), Shard() if shard is None else Shard.parse(shard)
    settings = read_settings(**flags)
    if write:
        matrix.require_own_file("--write")
        if settings.emulator:
            raise InputError("--write records nothing from emulated CUDA")
    sources = list(map(find_source, names or ()))
    # A pin allows no release without a result, and results ship only for the defaults of each type.
    all_patches |= against is None and any(not (versions and source.is_a_type) for source in sources)
    chosen, known = select(matrix, versions or [], all_patches=all_patches), known_table(matrix)
    reference = _reference(
        matrix, against, legacy=legacy, has_models=bool(names), is_kept=bool(write or shard or out or scripts)
    )
    if reference is not None and not versions:
        chosen = [release for release in chosen if in_order([release, reference])[0] == reference]
    for source in sources:
        if source.has_own_code and not trust_remote_code and source.model_type not in known.rows:
            raise InputError(_needs_trust(source.name))
    with_packages = _with_packages(matrix, packages or [])
    if out := out or (OUT if shard else None):
        make_folder(out)
    if scripts:
        make_folder(scripts)
    request = ModelRequest(
        part.choose(chosen), names or (), trust_remote_code, fresh, reference, legacy, part.count > 1, bool(scripts)
    )
    with Display(len(request.releases)).shown() as display:
        run = run_models(with_packages, settings, request, display) if request.releases else ModelRun()
    if run.signal:
        for name in list(run.table.configs):  # Nothing has shown yet which releases ignore part of it.
            run.table.forget(name)
        notice(f"Interrupted after {len(run.table.releases)} of {len(request.releases)} releases")
    else:
        _check_each_was_found(run, known, trust=trust_remote_code)
        if out:
            save_shard(run, part, chosen, settings.device, out)
            notice(f"Wrote the results to {out}")
        if scripts:
            write_scripts(run, scripts)
    _print_run(run, matrix, as_json=as_json, legacy=legacy)
    if run.unchecked and not run.signal:
        complain(f"no check ran on {', '.join(run.unchecked) if names else 'any model'}")
    if write and run.table.rows:
        failures = record_models(matrix, run.table, Store(settings.cache_dir))
        notice(titled_lists({"Regressions": shown.failure_lines(failures) or ["none"]}, as_markdown=False))
        notice(f"Recorded {len(run.table.releases)} of {len(request.releases)} releases in {path_beside(matrix)}")
    raise typer.Exit(run.status)


def write_scripts(run: ModelRun, folder: Path) -> None:
    for found, text in run.scripts.items():
        write_atomically(folder / script_name(found), text.encode())
    notice(f"Wrote {len(run.scripts)} script{'' if len(run.scripts) == 1 else 's'} to {folder}")


def _reference(matrix: Matrix, against: str | None, *, legacy: bool, has_models: bool, is_kept: bool) -> Release | None:
    if against is None:
        if legacy:
            raise InputError("--legacy needs --against VERSION, the release that the model was written for")
        return None
    if not has_models:
        raise InputError("--against needs --model")
    if is_kept:
        raise InputError("results of --against are not recorded, so leave out --write, --shard, --out and --scripts")
    return one_release(matrix, against, "--against")


def _with_packages(matrix: Matrix, more: list[str]) -> Matrix:
    for text in more:
        try:
            Requirement(text)
        except InvalidRequirement:
            raise InputError(f"--with takes a requirement, such as einops, and {text!r} is none") from None
    return matrix_for_models(matrix, more)


def _needs_trust(name: str) -> str:
    return f"{name} has code of its own, which runs only with --trust-remote-code"


def _check_each_was_found(run: ModelRun, known: ModelTable, *, trust: bool) -> None:
    for source in run.sources:
        results = [row["greedy"] for row in run.table.rows.get(source.name, {}).values()]
        is_lacking = bool(results) and all(result.stock_cause is Cause.NO_SUCH_MODEL for result in results)
        if source.has_own_code and not trust:
            if is_lacking:
                raise InputError(_needs_trust(source.name))
            notice(f"{source.name} ran on transformers' {source.model_type}; --trust-remote-code runs its own code")
        if is_lacking and source.model_type not in known.rows:
            hint = did_you_mean(source.model_type, known.models)
            raise InputError(f"none of these releases has a model type {source.model_type!r}; {hint}")
        present = [result for result in results if result.stock is not State.ABSENT]
        if source.folder and present and all(result.stock_cause is Cause.UNREADABLE_CONFIG for result in present):
            raise InputError(f"{source.name}: {present[-1].stock_reason}")


def _print_run(run: ModelRun, matrix: Matrix, *, as_json: bool, legacy: bool) -> None:
    if as_json:
        errors = {str(release): error for release, error in run.errors.items()}
        found = shown.as_json(run.table, run.table.models, run.changes, matrix, legacy=legacy)
        print_json({"status": run.status, **found, "no_result": errors})
    elif run.sources:
        say(
            "\n\n".join(
                shown.one_model(name, run.table, run.changes, matrix, legacy=legacy) for name in run.table.models
            )
        )
    elif run.table.rows:
        say(shown.overview(run.table, run.changes))
