"""Reads and changes the transformers range of an extra in pyproject.toml, and nothing else."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ..errors import InputError
from ..system.files import TextFile, read_text_file
from ..system.tables import parse_toml
from .pins import Pin

_PARTS = re.compile(r"(?P<name>\s*[\w.-]+(?:\s*\[[^\]]*\])?)(?P<range>[^;]*?)(?P<marker>\s*(?:;.*)?)\Z", re.DOTALL)


@dataclass(frozen=True)
class PinComparison:
    pin: Pin
    declared: str | None
    agrees: bool = False


def compare_pins(path: Path, pins: Sequence[Pin]) -> list[PinComparison]:
    file = read_text_file(path)
    return _compare(file, parse_toml(file.text, path), pins)


def _compare(file: TextFile, values: Any, pins: Sequence[Pin]) -> list[PinComparison]:
    comparisons = []
    for pin in pins:
        entries = _extras(values, file).get(_key(values, file, pin.extra), [])
        ranges = [declared_range(entries[index]) for index in _transformers_entries(entries, file, pin.extra)]
        candidates = [PinComparison(pin, text, SpecifierSet(text) == SpecifierSet(pin.specifier)) for text in ranges]
        candidates = candidates or [PinComparison(pin, None)]
        comparisons.append(next((found for found in candidates if not found.agrees), candidates[0]))
    return comparisons


def write_pins(path: Path, pins: Sequence[Pin]) -> list[PinComparison]:
    """Return the comparisons as they were before the write."""
    file = read_text_file(path)
    comparisons = _compare(file, parse_toml(file.text, path), pins)

    def set_pins(values: Any) -> None:
        for comparison in comparisons:
            if not comparison.agrees:
                _set_pin(values, file, comparison.pin)

    if not all(comparison.agrees for comparison in comparisons):
        edit_toml(file, set_pins)
    return comparisons


def edit_toml(file: TextFile, edit: Callable[[Any], None], check: Callable[[str], object] = str) -> None:
    """Save an edit with the layout kept, once the new text is seen to hold just the edited values."""
    path = file.path
    expected, document = parse_toml(file.text, path), tomlkit.parse(file.text)
    edit(expected)
    edit(document)
    text = tomlkit.dumps(document)
    if "\n" not in file.text.replace("\r\n", ""):  # tomlkit ends the lines that it adds with LF.
        text = re.sub(r"\r?\n", file.newline, text)
    if parse_toml(text, path) != expected:
        raise InputError(f"{path} has a layout that cannot be edited safely; make the change by hand")
    check(text)
    file.replace(text)


def replace_string(holder: Any, key: str | int, new: str) -> None:
    old = holder[key]
    is_literal = isinstance(old, tomlkit.items.String) and old.as_string().startswith("'")
    holder[key] = tomlkit.string(new, literal=True) if is_literal and "'" not in new else new


def with_range(requirement: str, specifier: str) -> str:
    return _PARTS.sub(rf"\g<name>{specifier}\g<marker>", requirement)


def _set_pin(values: Any, file: TextFile, pin: Pin) -> None:
    key = _key(values, file, pin.extra)
    if "optional-dependencies" not in values["project"]:
        values["project"]["optional-dependencies"] = {}
    extras = values["project"]["optional-dependencies"]
    if key not in extras:
        extras[key] = []
    entries = extras[key]
    indices = _transformers_entries(entries, file, pin.extra)
    if not indices:
        entries.append(f"transformers{pin.specifier}")
    for index in indices:
        replace_string(entries, index, with_range(str(entries[index]), pin.specifier))


def _extras(values: Any, file: TextFile) -> Any:
    project = values.get("project")
    if not isinstance(project, dict):
        raise InputError(f"{file.path} has no [project] table")
    if "optional-dependencies" in str(project.get("dynamic", "")):
        raise InputError(f"{file.path}: `optional-dependencies` is dynamic, so the extras are kept elsewhere")
    extras = project.get("optional-dependencies", {})
    if not isinstance(extras, dict):
        raise InputError(f"{file.path}: `project.optional-dependencies` must be a table")
    return extras


def _key(values: Any, file: TextFile, extra: str) -> str:
    """Find the extra under whichever spelling the file uses."""
    return next((key for key in _extras(values, file) if canonicalize_name(key) == canonicalize_name(extra)), extra)


def _transformers_entries(entries: Any, file: TextFile, extra: str) -> list[int]:
    where = f"{file.path}: the extra `{extra}`"
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise InputError(f"{where} must be a list of requirements")
    indices = []
    for index, entry in enumerate(entries):
        try:
            requirement = Requirement(entry)
        except InvalidRequirement:
            raise InputError(f"{where} holds {str(entry)!r}, which is not a requirement") from None
        if canonicalize_name(requirement.name) == "transformers":
            if requirement.url:
                raise InputError(f"{where} takes transformers from a URL, which cannot have a range")
            indices.append(index)
    return indices


def declared_range(entry: str) -> str:
    # str(SpecifierSet) would reorder the clauses.
    parts = _PARTS.fullmatch(entry)
    return parts["range"].strip().strip("()") if parts else ""
