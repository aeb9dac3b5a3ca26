"""Strict reading of TOML, with errors that name the file and the key."""

import difflib
import re
import sys
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_DEPTH = 32

T = TypeVar("T")


@dataclass(frozen=True)
class _Decimal:
    """A number as it was typed: as floats, 5.10 and 5.1 are the same."""

    literal: str

    def __str__(self) -> str:
        return self.literal


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    too_deep = InputError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels")
    # The parser takes quadratic time over one long dotted key, so that is refused first.
    if re.search(rf"(?m)^[\[ \t]*(?:[\w\"'-]+ *\. *){{{MAX_DEPTH}}}", text):
        raise too_deep
    try:
        values = tomllib.loads(text, parse_float=_Decimal)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_syntax_hint(text, str(error))}") from error
    level: list[Any] = [values]
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level]
        level = [child for container in containers for child in container if isinstance(child, (dict, list))]
    if level:
        raise too_deep
    return values


def _syntax_hint(text: str, message: str) -> str:
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    unquoted = re.sub(r'"[^"]*"|#.*', "", line)
    # Pasted text brings no-break spaces and curly quotes, which look right in an editor.
    if odd := re.search(r"[^\x00-\x7f]", unquoted):
        return f"; the line has U+{ord(odd[0]):04X} {unicodedata.name(odd[0], '')}".rstrip()
    bare = re.search(r"(?:^|[\s\[,=])(\d+\.\d+\.[\d.]+)", unquoted)
    return f'; write the version in quotes: "{bare[1]}"' if bare else ""


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"expected one of: {', '.join(known)}"


class Table:
    """One TOML table. Keys are read in any case, and strings without their surrounding spaces."""

    def __init__(self, values: object, path: Path, name: str = "", known: Collection[str] | None = None) -> None:
        self._path, self._name = path, name
        self._values: dict[str, Any] = {}
        if not isinstance(values, dict):
            raise self.error("", "must be a table")
        for written, value in values.items():
            key = written.strip().lower()
            if key in self._values:
                raise self.error(key, "is given twice")
            if known is not None and key not in known:
                raise self.error(written, f"is an unknown key; {suggestion(key, known)}")
            self._values[key] = value

    def names(self) -> list[str]:
        return list(self._values)

    def is_table(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def _qualified(self, key: str) -> str:
        return ".".join(filter(None, (self._name, key)))

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._path}: `{self._qualified(key)}` {problem}")

    def _get(self, key: str, default: object = None) -> Any:
        if key not in self._values and default is None:
            raise self.error(key, "is missing")
        return self._values.get(key, default)

    def _string(self, key: str, value: object) -> str:
        if isinstance(value, _Decimal) or type(value) is int:
            raise self.error(key, f'has the number {value}; write "{value}" in quotes, since as a number 5.10 is 5.1')
        if not isinstance(value, str):
            raise self.error(key, f"must hold text in quotes, not a {type(value).__name__}")
        return value.strip()

    def check_format(self, supported: int) -> None:
        if "format" not in self._values:
            raise self.error("format", f"is missing; start the file with `format = {supported}`")
        found = self._values["format"]
        if type(found) is not int:
            raise self.error("format", f"must be a whole number: `format = {supported}`")
        if found != supported:
            advice = "; upgrade kvcompat" if found > supported else ""
            raise self.error("format", f"is {found}, and this kvcompat reads format {supported}{advice}")

    def text(self, key: str, default: str | None = None) -> str:
        return self._string(key, self._get(key, default))

    def each(self, key: str, parse: Callable[[str], T], *, optional: bool = False) -> list[T]:
        """Parse a list of strings, or a single one. `parse` raises ValueError to refuse."""
        value = self._get(key, [] if optional else None)
        texts = [self._string(key, item) for item in (value if isinstance(value, list) else [value])]
        try:
            return [parse(text) for text in texts]
        except ValueError as error:
            raise self.error(key, f"is wrong: {error}") from error

    def table(self, key: str, known: Collection[str] | None = None, *, optional: bool = False) -> "Table":
        return Table(self._get(key, {} if optional else None), self._path, self._qualified(key), known)

    def tables(self, key: str, known: Collection[str]) -> list["Table"]:
        entries = self._get(key, [])
        if not isinstance(entries, list):
            raise self.error(key, f"must be written [[{key}]]")
        return [Table(entry, self._path, f"{self._qualified(key)}[{i}]", known) for i, entry in enumerate(entries)]
