"""Reads Poetry's way of writing dependencies."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.version import Version

from .requirement_files import git_url

_CLAUSE = re.compile(r"(\^|~=?|[<>!=]=?)?\s*v?([\w.*+]+)")


def alternatives(constraint: str) -> list[str]:
    """Write a constraint as PEP 440 ranges, of which any one may hold. Raises ValueError."""
    parts = re.split(r"\|\|?", constraint)
    if any(_CLAUSE.sub("", part).strip(" ,") for part in parts):
        raise ValueError(constraint)
    return [",".join(clause for found in _CLAUSE.findall(part) for clause in _clauses(*found)) for part in parts]


def _clauses(operator: str, version: str) -> list[str]:
    if version == "*":
        return []
    if operator not in ("", "=", "==", "!="):
        version = version.removesuffix(".*")  # PEP 440 has wildcards for equality alone.
    if operator not in ("^", "~"):
        return [f"{'==' if operator in ('', '=') else operator}{version}"]
    numbers = Version(version).release
    first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    raised = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
    return [f">={version}", "<" + ".".join(map(str, [*numbers[:raised], numbers[raised] + 1]))]


def whole_minors(python: str) -> str:
    """To Poetry, Python `3.11` is every 3.11.x."""
    return re.sub(r"(^|[|,]|[=!]=)(\s*\d+(?:\.\d+)?)(?=\s*(?:$|[|,]))", r"\1\2.*", python)


def marker(entry: dict[str, Any]) -> str:
    """Write the conditions of a dependency's table as one PEP 508 marker."""
    pythons = [
        " and ".join(f'python_full_version {sign} "{version}"' for sign, version in _CLAUSE.findall(found))
        for found in alternatives(whole_minors(entry.get("python", "*")))
        if found
    ]
    platforms = [
        " and ".join(f'sys_platform {sign or "=="} "{name}"' for sign, name in re.findall(r"([=!]=)?\s*(\w+)", part))
        for part in re.split(r"\|\|?", entry.get("platform", ""))
    ]
    parts = " or ".join(pythons), entry.get("markers"), " or ".join(filter(None, platforms))
    return " and ".join(f"({part})" for part in parts if part)


def requirements(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, value in dependencies.items():
        for given in value if isinstance(value, list) else [value]:
            entry = given if isinstance(given, dict) else {"version": given}
            if name != "python" and not entry.get("optional"):
                extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
                text = f"{_as_path(entry['path'])}{extras}" if "path" in entry else f"{name}{extras}{_source(entry)}"
                yield text + (f" ; {marker(entry)}" if marker(entry) else "")


def _as_path(path: str) -> str:
    return path if path.startswith((".", "/", "~")) else f"./{path}"


def _source(entry: dict[str, Any]) -> str:
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f" @ {git_url(entry['git'], revision, entry.get('subdirectory'))}"
    return f" @ {entry['url']}" if "url" in entry else alternatives(entry.get("version", "*"))[-1]
