"""The `merge` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.errors import worst_status
from ...matrix.record.config import load_matrix
from ...matrix.record.models_file import path_beside
from ...matrix.runs.merging import Merged, merge_folders
from ...matrix.runs.model_shards import PATTERN, compare_shards, load_shards, record_models
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.models import change_as_json, failure_lines, new_changes
from ..render.summaries import difference_lines, run_summary, titled_lists
from ..render.terminal import notice, print_json, say
from .models import write_scripts
from .options import CacheDir, Json, MatrixPath, Scripts
from .running import make_folder, print_surprises


def merge(
    folders: Annotated[
        list[Path], typer.Argument(help="Folders that hold what `run --shard` or `models --shard` wrote.")
    ],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a job summary.")] = False,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    scripts: Scripts = None,
) -> None:
    matrix = load_matrix(matrix_path)
    matrix.require_own_file("merge")
    settings = read_settings(cache_dir=cache_dir)
    store, models = Store(settings.cache_dir), load_shards(folders)
    if scripts:
        make_folder(scripts)
    if models.table.fingerprints:
        compare_shards(matrix, settings, models, notice)
    if models.signal:
        raise typer.Exit(models.status)
    # A folder with nothing in it goes to the suite's side, which says that a shard is missing.
    of_suite = [folder for folder in folders if any(folder.rglob("shard-*.json")) or not any(folder.rglob(PATTERN))]
    merged = merge_folders(matrix, of_suite, store) if of_suite else Merged([], [])
    failures = record_models(matrix, models.table, store) if models.table.rows else []
    status = worst_status([merged.status, models.status])
    releases = [result.release for result in merged.results]
    if as_json:
        differences = [{**asdict(found), "newly_fails": found.newly_fails} for found in merged.differences]
        errors = {str(result.release): result.error for result in merged.results if result.error}
        found = {"status": status, "releases": releases, "differences": differences, "no_result": errors}
        of_models = {"no_longer_right": list(map(asdict, failures)), "no_result": list(models.errors)}
        of_models["changes"] = list(map(change_as_json, models.changes))
        print_json(found | ({"models": of_models} if models.table.rows or models.errors else {}))
    else:
        lost = [f"{result.release}: {result.error}" for result in merged.results if result.error]
        lost += [f"models on {release}: {error}" for release, error in models.errors.items()]
        lists = {"No result": lost} if lost else {}
        lists |= difference_lines(merged.differences, releases) if of_suite else {}
        lists |= {"Regressions of models": failure_lines(failures)} if models.table.rows else {}
        say(titled_lists({title: lines or ["none"] for title, lines in lists.items()}, as_markdown=markdown))
    if markdown and of_suite and not as_json:
        say(f"\n{run_summary(merged.results)}")
    if models.changes and not as_json:
        say(f"\n{new_changes(models.changes, models.scripts, as_markdown=markdown)}")
    if scripts:
        write_scripts(models, scripts)
    for result in [] if markdown or as_json else merged.results:
        print_surprises(result)
    if of_suite:
        notice(
            f"Recorded {sum(not found.error for found in merged.results)} of {len(releases)} results in {matrix.path}"
        )
    if models.table.rows:
        notice(f"Recorded the models of {len(models.table.releases)} releases in {path_beside(matrix)}")
    raise typer.Exit(status)
