"""Reads dependency groups: the standard ones, and uv's, PDM's and Poetry's own."""

import re
from pathlib import Path
from typing import Any

import dependency_groups
from packaging.utils import canonicalize_name

from ..errors import InputError
from ..system.tables import suggestion
from . import poetry
from .declarations import read_pyproject, table_at

_FROM_ROOT = re.compile(
    r"(?:-e\s+)?(?:[\w.-]+(?P<extras>\[[^]]*\])?\s*@\s*)?(?:file:///?\$\{PROJECT_ROOT\}|\{root:uri\})"
    r"(?P<path>[^\s;#]*)(?:#egg=[\w.-]+(?P<egg_extras>\[[^]]*\])?)?"
)


def as_path(text: str) -> str:
    """Turn PDM's and Hatch's URLs below the project's folder into paths."""
    return _FROM_ROOT.sub(lambda found: f".{found['path']}{found['extras'] or found['egg_extras'] or ''}", text)


def poetry_tables(values: Any) -> dict[str, Any]:
    groups = table_at(values, "tool", "poetry", "group")
    tables = {name: group.get("dependencies", {}) for name, group in groups.items()}
    if old := table_at(values, "tool", "poetry", "dev-dependencies"):
        tables["dev"] = {**old, **tables.get("dev", {})}
    return tables


def _all_groups(values: Any) -> dict[str, list[Any]]:
    """Write every tool's groups in the standard form."""
    found = [
        *table_at(values, "dependency-groups").items(),
        *table_at(values, "tool", "pdm", "dev-dependencies").items(),
    ]
    if old := table_at(values, "tool", "uv").get("dev-dependencies"):
        found.append(("dev", old))
    for name, table in poetry_tables(values).items():
        included = table_at(values, "tool", "poetry", "group", name).get("include-groups", [])
        found.append((name, [*({"include-group": other} for other in included), *poetry.requirements(table)]))
    groups: dict[str, list[Any]] = {}
    for name, entries in found:
        groups.setdefault(canonicalize_name(name), []).extend(entries)
    return groups


def group_names(folder: Path) -> list[str]:
    return list(_all_groups(read_pyproject(folder)))


def group_requirements(folder: Path, name: str) -> list[str]:
    groups, path = _all_groups(read_pyproject(folder)), folder / "pyproject.toml"
    if canonicalize_name(name) not in groups:
        raise InputError(
            f"{path} has no dependency group `{name}`" + (f"; {suggestion(name, groups)}" if groups else "")
        )
    # The library takes standard requirements only, and PDM and Poetry also have paths. So it gets a name for each.
    texts = list(dict.fromkeys(entry for entries in groups.values() for entry in entries if isinstance(entry, str)))
    numbered = {
        group: [str(texts.index(entry)) if isinstance(entry, str) else entry for entry in entries]
        for group, entries in groups.items()
    }
    try:
        return [as_path(texts[int(number)]) for number in dict.fromkeys(dependency_groups.resolve(numbered, name))]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot read the group `{name}`: {error}") from error
