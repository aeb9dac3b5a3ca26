"""The `releases` command."""

from typing import Annotated

import typer

from ...matrix.record.config import load_matrix
from ...matrix.record.index import find_news, write_news
from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.terminal import notice, print_json, say
from .options import CacheDir, Json, MatrixPath


def releases(
    write: Annotated[bool, typer.Option("--write", help="Update matrix.toml.")] = False,
    cache_dir: CacheDir = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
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
