"""Reads pip's requirements files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ..errors import InputError
from ..system.files import TextFile, read_text_file

MAX_INCLUDE_DEPTH = 16
REQUIREMENT_FILES = ("requirements.in", "requirements.txt")

# The headers of pip-compile, uv, PDM, Rye, Hatch and Pipenv, and the notes that most of them put under each pin.
_GENERATED = re.compile(r"(?im)^#.*\b(auto-?)?generated (by|from)\b|  # via\b")

_LOGICAL_LINE = re.compile(r"(?:[^\\\r\n#]|\\\r?\n|\\|(?<=\S)#)*")
_INCLUDE = re.compile(r"(?:-r|--requirement)[=\s]*(.+)")
_EGG = re.compile(r"(?:-e\s+)?(\w[\w+]*://\S+?)#egg=([\w.-]+(?:\[[\w,.-]*\])?)")


@dataclass(frozen=True)
class Line:
    file: TextFile
    start: int  # Where the entry stands in the file's text, without its comment.
    end: int

    @property
    def text(self) -> str:
        return re.sub(r"\\\r?\n", " ", self.file.text[self.start : self.end]).strip()

    @property
    def requirement(self) -> Requirement | None:
        """None for an option, a path or a URL without a name."""
        egg = _EGG.fullmatch(self.text)
        try:
            return Requirement(f"{egg[2]} @ {egg[1]}" if egg else re.sub(r"\s+--\w.*", "", self.text))
        except InvalidRequirement:
            return None


def read_lines(path: Path, depth: int = 0) -> Iterator[Line]:
    """List the entries of a file and of those that it includes."""
    if depth > MAX_INCLUDE_DEPTH:
        raise InputError(f"{path}: requirements files include each other more than {MAX_INCLUDE_DEPTH} deep")
    file, position = read_text_file(path), 0
    while position < len(file.text):
        entry = _LOGICAL_LINE.match(file.text, position)
        assert entry is not None
        line = Line(file, position, position + len(entry[0].rstrip()))
        if included := _INCLUDE.fullmatch(line.text):
            yield from read_lines(path.parent / included[1], depth + 1)
        elif line.text:
            yield line
        line_end = re.compile(r"[\r\n]|\Z").search(file.text, entry.end())
        assert line_end is not None
        position = line_end.end()


def source_of(path: Path) -> Path | None:
    """Find the file that pip-compile or uv made this one from."""
    return path.with_suffix(".in") if path.suffix == ".txt" and path.with_suffix(".in").is_file() else None


def is_compiled(file: TextFile) -> bool:
    """Such a file locks versions for the developers, and declares nothing."""
    return file.path.suffix == ".txt" and bool(source_of(file.path) or _GENERATED.search(file.text))


def git_url(repository: str, revision: str | None, subdirectory: str | None = None) -> str:
    """Write a repository as pip takes it. `git@host:path` is not yet a URL."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", repository).removeprefix("git+")
    return (
        f"git+{url}" + (f"@{revision}" if revision else "") + (f"#subdirectory={subdirectory}" if subdirectory else "")
    )
