"""Reads Poetry's way of writing dependencies."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.version import Version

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
    if operator not in ("^", "~"):
        return [f"{'==' if operator in ('', '=') else operator}{version}"]
    numbers = Version(version).release
    first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    raised = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
    return [f">={version}", "<" + ".".join(map(str, [*numbers[:raised], numbers[raised] + 1]))]


def marker(entry: dict[str, Any]) -> str:
    """Write the conditions of a dependency's table as one PEP 508 marker."""
    ranges = [found for found in alternatives(entry.get("python", "*")) if found]
    pythons = [
        " and ".join(f'python_full_version {sign} "{version}"' for sign, version in _CLAUSE.findall(found))
        for found in ranges
    ]
    platform = f'sys_platform == "{entry["platform"]}"' if "platform" in entry else ""
    return " and ".join(f"({part})" for part in (" or ".join(pythons), entry.get("markers"), platform) if part)


def requirements(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, value in dependencies.items():
        for given in value if isinstance(value, list) else [value]:
            entry = given if isinstance(given, dict) else {"version": given}
            if name != "python" and not entry.get("optional") and "path" not in entry:
                extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
                yield f"{name}{extras}{_source(entry)}" + (f" ; {marker(entry)}" if marker(entry) else "")


def _source(entry: dict[str, Any]) -> str:
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f" @ git+{entry['git']}" + (f"@{revision}" if revision else "")
    return f" @ {entry['url']}" if "url" in entry else alternatives(entry.get("version", "*"))[-1]
