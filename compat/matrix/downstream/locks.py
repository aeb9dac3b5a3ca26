"""Reads the versions in a project's uv.lock, poetry.lock, pdm.lock or pylock.toml."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import InputError
from ..system.files import read_text_file
from ..system.tables import parse_toml
from .requirement_files import git_url
from .workspaces import workspace_root

MAX_LOCK_BYTES = 50_000_000

UPDATED_BY = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", "pdm.lock": "pdm lock"}


@dataclass(frozen=True)
class Lock:
    path: Path
    versions: dict[str, list[str]]  # Several where the lock has one for each of some conditions.
    commits: dict[str, str]  # The URL of each package from git.


def find_lock(root: Path) -> Path | None:
    places = [
        *(root / name for name in UPDATED_BY),
        workspace_root(root) / "uv.lock",
        root / "pylock.toml",
        *sorted(root.glob("pylock.*.toml")),
    ]
    return next((path for path in places if path.is_file()), None)


def read_lock(path: Path, holds: Callable[[str], bool]) -> Lock:
    """`holds` evaluates a marker."""
    values = parse_toml(read_text_file(path, MAX_LOCK_BYTES).text, path)
    entries: dict[str, list[Any]] = {}
    lock = Lock(path, {}, {})
    try:
        for entry in values.get("package") or values.get("packages", []):
            entries.setdefault(canonicalize_name(entry["name"]), []).append(entry)
        for name, found in entries.items():
            for entry in [entry for entry in found if len(found) > 1 and any(map(holds, _markers(entry)))] or found:
                if url := _git_url(entry):
                    lock.commits[name] = url
                elif _is_from_an_index(entry):
                    # A build such as +cu124 is on another index only.
                    lock.versions.setdefault(name, []).append(Version(entry["version"]).public)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error!r}; --no-lock goes on without it") from error
    return Lock(path, {name: sorted(set(found)) for name, found in lock.versions.items()}, lock.commits)


def _markers(entry: Any) -> list[str]:
    given = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    if isinstance(given, dict):  # Poetry has one for each group.
        given = list(given.values())
    markers = [given] if isinstance(given, str) else given
    # Poetry has a word for "never", and a standard lock may ask for extras and groups, which are chosen elsewhere.
    return [marker for marker in markers if not re.search(r"^<empty>$|\bin (extras|dependency_groups)\b", marker)]


def _is_from_an_index(entry: Any) -> bool:
    source = entry.get("source", {})
    if entry.keys() & {"path", "url", "directory", "archive"} or "version" not in entry:  # PDM's and the standard form.
        return False
    return not source or "registry" in source or source.get("type") == "legacy"


def _git_url(entry: Any) -> str:
    source = entry.get("source", {})
    if "git" in source:
        parts = urlsplit(source["git"])
        url, commit = parts._replace(query="", fragment="").geturl(), parts.fragment
        return git_url(url, commit, parse_qs(parts.query).get("subdirectory", [""])[0])
    if vcs := entry.get("vcs"):
        return git_url(vcs.get("url") or vcs["path"], vcs["commit-id"], vcs.get("subdirectory"))
    if source.get("type") == "git":
        return git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
    return git_url(entry["git"], entry["revision"], entry.get("subdirectory")) if "git" in entry else ""
