"""Asks the package index which releases of transformers there are, and adds them to matrix.toml."""

import json
import os
import ssl
import urllib.request
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..errors import SetupError
from ..releases import Catalog, exact_version, minor_of
from ..system.files import read_text_file
from ..system.pip_settings import pip_setting
from ..system.store import Store
from .config import Matrix, parse_matrix
from .pyproject import edit_toml
from .support import format_versions

DEFAULT_INDEX = "https://pypi.org/simple"
MAX_BYTES = 20_000_000

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class News:
    added: list[Version]
    yanked: list[Version]
    catalog: Catalog


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[tuple[str, bool]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            name = unquote(urlsplit(dict(attrs).get("href") or "").path.rpartition("/")[2])
            self.files.append((name, "data-yanked" in dict(attrs)))


def _files() -> list[tuple[str, bool]]:
    """List each file's name, and whether it is yanked."""
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or pip_setting("index-url")
    parts = urlsplit(f"{(index or DEFAULT_INDEX).rstrip('/')}/transformers/")
    login, _, host = parts.netloc.rpartition("@")
    url = parts._replace(netloc=host).geturl()
    try:
        request = urllib.request.Request(url + "index.html" * (parts.scheme == "file"))
        request.add_header("Accept", "application/vnd.pypi.simple.v1+json, text/html;q=0.1")
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
        context = ssl.create_default_context(cafile=pip_setting("cert") or None)
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as response:
            data = response.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"its answer is larger than the limit of {MAX_BYTES:,} bytes")
        if data.lstrip().startswith(b"{"):
            return [(str(file["filename"]), bool(file.get("yanked"))) for file in json.loads(data)["files"]]
        links = _Links()
        links.feed(data.decode(errors="replace"))
        return links.files
    except (OSError, HTTPException, ValueError, KeyError, TypeError, RecursionError) as error:
        raise SetupError(f"cannot read the package index at {url}: {error}") from error


def find_news(known: Catalog) -> News:
    is_yanked: dict[Version, bool] = {}
    for name, yanked in _files():
        with suppress(ValueError):
            version = exact_version(
                str((parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[1])
            )
            if not version.is_prerelease and minor_of(version) >= minor_of(known.versions[0]):
                is_yanked[version] = yanked and is_yanked.get(version, True)
    if not is_yanked:
        raise SetupError("the package index lists no release of transformers")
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
