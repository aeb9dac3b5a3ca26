"""Where a project takes dependencies from, if not from the package index."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ..errors import InputError
from .declarations import read_pyproject, table_at
from .groups import poetry_tables
from .requirement_files import git_url
from .workspaces import members, workspace_root

# PDM's and Hatch's ways to write a path.
_FROM_ROOT = re.compile(r"\s*(?P<name>[\w.-]+)[^@]*@\s*(?:file:///?\$\{PROJECT_ROOT\}|\{root:uri\})(?P<path>[^\s;#]*)")


@dataclass(frozen=True)
class PackageOrigin:
    place: Path | str = ""  # A folder, an archive or a URL.
    index: str = ""  # The name of an index of the project's own, which kvcompat does not ask.


def find_origins(folder: Path, holds: Callable[[str], bool]) -> dict[str, PackageOrigin]:
    """`holds` evaluates a marker."""
    root, values = workspace_root(folder), read_pyproject(folder)
    found = [*_in_uv(root, root, holds), *_in_uv(folder, root, holds), *_in_poetry(folder, values)]
    optional = table_at(values, "project", "optional-dependencies").values()
    for texts in (table_at(values, "project").get("dependencies", []), *optional):
        paths = filter(None, map(_FROM_ROOT.match, texts))
        found += [(path["name"], PackageOrigin(folder / path["path"].lstrip("/"))) for path in paths]
    # A group may ask for the project's own extras.
    if name := table_at(values, "project").get("name") or table_at(values, "tool", "poetry").get("name"):
        found.append((name, PackageOrigin(folder)))
    return {canonicalize_name(name): origin for name, origin in found}


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _in_uv(folder: Path, root: Path, holds: Callable[[str], bool]) -> Iterator[tuple[str, PackageOrigin]]:
    for name, value in table_at(read_pyproject(folder), "tool", "uv", "sources").items():
        for source in [source for source in _each(value) if "marker" not in source or holds(source["marker"])][:1]:
            if source.get("workspace"):
                if (member := members(root).get(canonicalize_name(name))) is None:
                    raise InputError(f"{folder / 'pyproject.toml'}: {name} is not a member of the workspace")
                yield name, PackageOrigin(member)
            elif "path" in source:
                yield name, PackageOrigin(folder / source["path"])
            elif "git" in source:
                revision = source.get("rev") or source.get("tag") or source.get("branch")
                yield name, PackageOrigin(git_url(source["git"], revision, source.get("subdirectory")))
            elif "url" in source:
                inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
                yield name, PackageOrigin(source["url"] + inner)
            else:
                yield name, PackageOrigin(index=source.get("index", ""))


def _in_poetry(folder: Path, values: Any) -> Iterator[tuple[str, PackageOrigin]]:
    for table in (table_at(values, "tool", "poetry", "dependencies"), *poetry_tables(values).values()):
        for name, value in table.items():
            for entry in (entry for entry in _each(value) if isinstance(entry, dict)):
                if "path" in entry:
                    yield name, PackageOrigin(folder / entry["path"])
                elif entry.get("source", "pypi").lower() != "pypi":
                    yield name, PackageOrigin(index=entry["source"])
