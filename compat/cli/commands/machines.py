"""The commands that CI needs beside `run`: `merge` and `releases`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.record.config import load_matrix
from ...matrix.runs.merging import merge_folders
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.summaries import difference_lines, run_summary, titled_lists
from ..render.terminal import notice, print_json, say
from .options import CacheDir, Json, MatrixPath
from .running import print_surprises


def merge(
    folders: Annotated[list[Path], typer.Argument(help="Folders that hold what `run --shard` wrote.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a job summary.")] = False,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    """Record results from other machines in matrix.toml, and say what newly fails."""
    matrix = load_matrix(matrix_path)
    merged = merge_folders(matrix, folders, Store(read_settings(cache_dir=cache_dir).cache_dir))
    releases = [result.release for result in merged.results]
    if as_json:
        differences = [{**asdict(found), "newly_fails": found.newly_fails} for found in merged.differences]
        errors = {str(result.release): result.error for result in merged.results if result.error}
        print_json({"status": merged.status, "releases": releases, "differences": differences, "no_result": errors})
    else:
        lost = [f"{result.release}: {result.error}" for result in merged.results if result.error]
        lists = ({"No result": lost} if lost else {}) | difference_lines(merged.differences, releases)
        say(titled_lists({title: lines or ["none"] for title, lines in lists.items()}, as_markdown=markdown))
    if markdown and not as_json:
        say(f"\n{run_summary(merged.results)}")
    for result in [] if markdown or as_json else merged.results:
        print_surprises(result)
    notice(f"Recorded {sum(not result.error for result in merged.results)} of {len(releases)} results in {matrix.path}")
    raise typer.Exit(merged.status)


def releases(
    write: Annotated[bool, typer.Option("--write", help="Update matrix.toml.")] = False,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    """List the releases that the index has added or yanked."""
    from ...matrix.record.index import find_news, write_news

    matrix = load_matrix(matrix_path)
    if write:
        matrix.require_own_file("--write")
    news = find_news(matrix.catalog)
    if write:
        write_news(matrix, news, Store(read_settings(cache_dir=cache_dir).cache_dir))
    if as_json:
        print_json({"new": news.added, "yanked": news.yanked, "versions": news.catalog.versions})
    else:
        for title, versions in (("New", news.added), ("Newly yanked", news.yanked)):
            say(f"{title}: {', '.join(map(str, versions)) or 'none'}")
    if write and news.added:
        notice(f"Updated {matrix.path}. Run: kvcompat run {' '.join(map(str, news.added))} --write")
