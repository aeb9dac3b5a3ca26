"""The range of transformers that a project declares: where it stands, and how to change it alone."""

import configparser
import functools
import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import InputError
from ..record.pyproject import declared_range, edit_toml, replace_string, with_range
from ..system.files import TextFile, read_text_file
from ..system.tables import parse_toml
from . import poetry, setup_script
from .requirement_files import REQUIREMENT_FILES, Line, is_compiled, read_lines

_Keys = tuple[str | int, ...]
_OPTIONS = re.compile(r"(?s)[\s\\]+--\w.*")  # pip's, after a requirement.


@dataclass(frozen=True)
class _Entry:
    file: TextFile
    written: str  # The range as it stands in the file.
    ranges: tuple[str, ...]  # In PEP 440; any one of them may hold.
    requirement: Requirement
    keys: _Keys = ()  # Where it is in a TOML file.
    line: Line | None = None
    extra: str = ""  # Or the dependency group.
    spelling: str = ""  # The whole requirement, as it stands in the file.

    @property
    def applies(self) -> bool:
        marker = self.requirement.marker
        return marker is None or marker.evaluate({"extra": ""})

    def allows(self, version: Version) -> bool:
        return any(version in SpecifierSet(found) for found in self.ranges)


@dataclass(frozen=True)
class Declared:
    entries: tuple[_Entry, ...]
    source: Path  # The file that has the entries, or that includes theirs.

    @property
    def path(self) -> Path:
        return self.entries[0].file.path

    @property
    def text(self) -> str:
        joiner = " or " if len(self._by_extra) > 1 else " and "
        return joiner.join(dict.fromkeys(entry.written for entry in self.entries if entry.written))

    @property
    def _by_extra(self) -> list[list[_Entry]]:
        names = dict.fromkeys(entry.extra for entry in self.entries)
        return [[entry for entry in self.entries if entry.extra == name] for name in names]

    def allows(self, version: Version) -> bool:
        """A user may install any one of the extras."""
        return any(all(entry.allows(version) for entry in entries) for entries in self._by_extra)

    def equals(self, specifier: str) -> bool:
        return all(list(map(SpecifierSet, entry.ranges)) == [SpecifierSet(specifier)] for entry in self.entries)

    @property
    def applies(self) -> bool:
        """False if every entry has a marker that does not hold on this machine."""
        return any(entry.applies for entry in self.entries)

    @property
    def is_editable(self) -> bool:
        return all(entry.keys or entry.line for entry in self.entries)

    def reread(self) -> "Declared":
        """A person may have edited the file while the releases ran."""
        return require_declared(None, self.source)

    def line_for(self, specifier: str) -> str:
        line = with_range(str(self.entries[0].requirement), specifier)
        return json.dumps(line) + "," if self.path.suffix == ".py" else line  # A marker has quotes of its own.

    def require_writable(self) -> None:
        if not self.applies:
            raise InputError(f"{self.path} declares transformers only for other platforms or Pythons; measure it there")
        if len({frozenset(SpecifierSet(",".join(e.ranges)) for e in entries) for entries in self._by_extra}) > 1:
            names = ", ".join(f"`{entries[0].extra}`" for entries in self._by_extra)
            raise InputError(f"{self.path} has different ranges in {names}; copy the measured one into it by hand")
        for entry in self.entries:
            if entry.requirement.url or (entry.line and "--hash" in entry.line.text):
                kind = "a URL" if entry.requirement.url else "hashes"
                raise InputError(f"{entry.file.path} gives transformers with {kind}, which cannot have a range")

    def write(self, specifier: str) -> None:
        if self.equals(specifier):
            return
        self.require_writable()
        for file in dict.fromkeys(entry.file for entry in self.entries):
            entries = [entry for entry in self.entries if entry.file == file]
            if entries[0].keys:
                edit_toml(file, functools.partial(_set_in_toml, entries, specifier))
            else:
                file.replace(_set_in_lines(file.text, [entry.line for entry in entries if entry.line], specifier))

    def write_or_advise(self, specifier: str) -> str | None:
        """Where the file cannot be edited, return the line that a person has to put in it."""
        if self.applies and not self.is_editable and not self.equals(specifier):
            return self.line_for(specifier)
        self.write(specifier)
        return None


def without_ranges(path: Path) -> str:
    """Return a file's text with every range of transformers that it declares left out."""
    file = read_text_file(path)
    found: list[_Entry] = []
    for read in [_reader(path), _optional_in_pyproject] if path.suffix == ".toml" else [_reader(path)]:
        with suppress(InputError), _reading(path):  # What cannot be understood stays as it is.
            found += read(path)
    entries = [entry for entry in found if entry.file == file and not entry.requirement.url]
    if entries and path.suffix == ".toml":
        with _reading(path):
            document = tomlkit.parse(file.text)
        _set_in_toml(entries, "", document)
        return tomlkit.dumps(document)
    text = _set_in_lines(file.text, [entry.line for entry in entries if entry.line], "")
    for spelling in sorted({entry.spelling for entry in entries if entry.spelling}, key=len, reverse=True):
        # Only the name and the range, since a marker's quotes may be escaped in a setup.py.
        requirement = spelling.partition(";")[0].strip()
        whole = rf"(?<![\w.-]){re.escape(requirement)}(?![\w.,*<>=!~])"
        text = re.sub(whole, with_range(requirement, ""), text)
    return text


def _set_in_toml(entries: Sequence[_Entry], specifier: str, values: Any) -> None:
    for entry in entries:
        *outer, last = entry.keys
        holder = functools.reduce(operator.getitem, outer, values)
        is_poetry = entry.keys[:2] == ("tool", "poetry")
        replace_string(holder, last, specifier if is_poetry else with_range(str(holder[last]), specifier))


def _set_in_lines(text: str, lines: Sequence[Line], specifier: str) -> str:
    for line in sorted(set(lines), key=lambda line: -line.start):
        old = _OPTIONS.sub("", text[line.start : line.end])
        text = text[: line.start] + with_range(old, specifier) + text[line.start + len(old) :]
    return text


def find_declared(root: Path | None, named: Path | None = None) -> Declared | None:
    """Look in `named`, or else where an installer would, and then in the extras and groups."""
    frozen = None
    for found in _declarations(root, named):
        # Beside any other declaration, one exact version in requirements.txt is what `pip freeze` left.
        if found.source.suffix != ".txt" or not re.fullmatch(r"\s*==[^*,]+", found.text):
            return found
        frozen = frozen or found
    return frozen


def _declarations(root: Path | None, named: Path | None) -> Iterator[Declared]:
    usual = ("pyproject.toml", "setup.cfg", "setup.py", *REQUIREMENT_FILES)
    paths = [named] if named else [root / name for name in usual if (root / name).is_file()] if root else []
    readers: list[tuple[Callable[[Path], Iterator[_Entry]], Path]] = [(_reader(path), path) for path in paths]
    readers += [(_optional_in_pyproject, path) for path in paths if path.suffix == ".toml"]
    for read, path in readers:
        with _reading(path):
            # A compiled file that pyproject.toml takes its dependencies from does reach the users.
            entries = [entry for entry in read(path) if path.suffix == ".toml" or not is_compiled(entry.file)]
            entries = [entry for entry in entries if entry.applies] or entries
        if entries:
            yield Declared(tuple(entries), path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError, configparser.Error) as error:
        raise InputError(f"{path}: cannot read its dependencies: {error}") from error


def require_declared(root: Path | None, named: Path | None = None) -> Declared:
    declared = find_declared(root, named)
    if declared is None:
        where = f"{named or root} declares no range of transformers" if named or root else "there is no project here"
        path = named or (root or Path()) / "requirements.txt"
        if path.is_file() and is_compiled(read_text_file(path)):
            raise InputError(f"{path} is a compiled lock file; name the file that it was made from with --declared-in")
        raise InputError(f"{where}; add `transformers` to the dependencies in pyproject.toml or requirements.txt")
    return declared


def _reader(path: Path) -> Callable[[Path], Iterator[_Entry]]:
    return {".toml": _in_pyproject, ".cfg": _in_setup_cfg, ".py": _in_setup_py}.get(path.suffix, _in_requirements)


def _entry(file: TextFile, text: str, keys: _Keys = ()) -> Iterator[_Entry]:
    if re.match(r"(?i)\s*transformers(?![\w.-])", text):
        requirement = Requirement(text)
        written = f" @ {requirement.url}" if requirement.url else declared_range(text)
        yield _Entry(file, written, (str(requirement.specifier),), requirement, keys, spelling=text)


def _in_list(file: TextFile, values: Any, *keys: str) -> Iterator[_Entry]:
    for index, text in enumerate(table_at(values, *keys) or []):
        if isinstance(text, str):
            yield from _entry(file, text, (*keys, index))


def table_at(values: Any, *keys: str) -> Any:
    return functools.reduce(lambda table, key: table.get(key, {}), keys, values)


def read_pyproject(folder: Path) -> Any:
    path = folder / "pyproject.toml"
    return parse_toml(read_text_file(path).text, path) if path.is_file() else {}


def dynamic_requirement_files(values: Any, root: Path) -> list[Path]:
    names = table_at(values, "tool", "setuptools", "dynamic", "dependencies").get("file", [])
    return [root / name for name in ([names] if isinstance(names, str) else names)]


def _in_pyproject(path: Path) -> Iterator[_Entry]:
    file = read_text_file(path)
    values = parse_toml(file.text, path)
    yield from _in_list(file, values, "project", "dependencies")
    yield from _in_poetry(file, values, "tool", "poetry", "dependencies")
    for requirements in dynamic_requirement_files(values, path.parent):
        yield from _in_requirements(requirements)


def _optional_in_pyproject(path: Path) -> Iterator[_Entry]:
    file = read_text_file(path)
    values = parse_toml(file.text, path)

    def listed(*table: str) -> list[_Entry]:
        return [
            replace(e, extra=name) for name in table_at(values, *table) for e in _in_list(file, values, *table, name)
        ]

    in_poetry = [
        replace(entry, extra=name)
        for name in table_at(values, "tool", "poetry", "group")
        for entry in _in_poetry(file, values, "tool", "poetry", "group", name, "dependencies")
    ]
    # Users install the extras, and only developers the groups.
    yield from _with_a_range(listed("project", "optional-dependencies") or [*listed("dependency-groups"), *in_poetry])


def _with_a_range(entries: list[_Entry]) -> list[_Entry]:
    """Beside an entry with a range, a bare name is taken to leave the choice to that one."""
    return [entry for entry in entries if entry.written] or entries


def _in_poetry(file: TextFile, values: Any, *table: str) -> Iterator[_Entry]:
    for name, value in table_at(values, *table).items():
        if canonicalize_name(name) != "transformers":
            continue
        for index, given in enumerate(value if isinstance(value, list) else [value]):
            keys: _Keys = (*table, name, index) if isinstance(value, list) else (*table, name)
            entry, keys = (given, (*keys, "version")) if isinstance(given, dict) else ({"version": given}, keys)
            condition = f" ; {poetry.marker(entry)}" if poetry.marker(entry) else ""
            if "version" in entry:
                ranges = tuple(str(SpecifierSet(found)) for found in poetry.alternatives(entry["version"]))
                yield _Entry(file, entry["version"], ranges, Requirement(f"transformers{condition}"), keys)


def _in_requirements(path: Path) -> Iterator[_Entry]:
    for line in read_lines(path):
        found = line.requirement
        if found is None:
            yield from _entry(line.file, line.text)  # It raises if this is a mistyped transformers.
        elif canonicalize_name(found.name) == "transformers":
            written = f" @ {found.url}" if found.url else declared_range(_OPTIONS.sub("", line.text))
            yield _Entry(line.file, written, (str(found.specifier),), found, line=line)


def _in_setup_cfg(path: Path) -> Iterator[_Entry]:
    file, parser = read_text_file(path), configparser.ConfigParser(interpolation=None, inline_comment_prefixes=["#"])
    parser.read_string(file.text)
    for text in parser.get("options", "install_requires", fallback="").splitlines():
        yield from _entry(file, text)


def _in_setup_py(path: Path) -> Iterator[_Entry]:
    file = read_text_file(path)
    entries: list[_Entry] = []
    for text in setup_script.required_strings(file.text):
        with suppress(InvalidRequirement):
            entries += _entry(file, text)
    yield from _with_a_range(entries)
