"""Adds to matrix.toml the releases that the package index has gained."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import tomlkit
from packaging.version import Version

from ..releases import Catalog, exact_version, minor_of
from ..system.files import read_text_file
from ..system.store import Store
from .config import Matrix, parse_matrix
from .published import yanked_by_version
from .pyproject import edit_toml
from .support import format_versions


@dataclass(frozen=True)
class News:
    added: list[Version]
    yanked: list[Version]
    catalog: Catalog


def find_news(known: Catalog) -> News:
    first = minor_of(known.versions[0])
    is_yanked = {version: yanked for version, yanked in yanked_by_version().items() if minor_of(version) >= first}
    # A mirror may hide a yank, so one that is recorded stays until a person removes it.
    yanks = known.yanked | {version for version, yanked in is_yanked.items() if yanked}
    usable = sorted({*known.versions, *is_yanked} - yanks)
    return News(
        [v for v in usable if v not in known.versions], sorted(yanks - known.yanked), Catalog(tuple(usable), yanks)
    )


def write_news(matrix: Matrix, news: News, store: Store) -> None:
    def add(values: Any) -> None:
        table = _under(values, "releases")[0]
        _extend(table, "versions", news.added)
        _extend(table, "yanked", news.yanked)
        if (key := _under(table, "listed-on")[1]) in table:
            table[key] = str(date.today())

    if news.added or news.yanked:
        with store.editing(matrix.path):
            edit_toml(read_text_file(matrix.path), add, lambda text: parse_matrix(text, matrix.path))


def _under(table: Any, name: str) -> tuple[Any, str]:
    key = next((key for key in table if key.strip().lower() == name), name)
    return table.get(key, []), key


def _extend(table: Any, name: str, new: list[Version]) -> None:
    old, key = _under(table, name)
    versions = sorted({*map(exact_version, (text.strip() for text in ([old] if isinstance(old, str) else old))), *new})
    written = old.as_string() if isinstance(old, tomlkit.items.Array) else ""
    if not new:
        return
    if "#" in written:  # The old entries stay beside their comments.
        for version in new:
            old.insert(versions.index(version), str(version))
    elif "\n" in written:
        table[key] = tomlkit.array("\n".join(["[", *format_versions(Catalog(tuple(versions))), "]"]))
    else:
        table[key] = list(map(str, versions))
