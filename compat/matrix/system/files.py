"""Reads text as people save it, and writes it without ever leaving half a file."""

import codecs
import hashlib
import json
import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..logins import redact

MAX_BYTES = 1_000_000

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class TextFile:
    """A file's text, line endings untouched, and how to save it again in the same form."""

    path: Path
    text: str
    mark: bytes
    encoding: str

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def replace(self, text: str) -> None:
        if text == self.text:
            return
        try:
            write_atomically(self.path, self.mark + text.encode(self.encoding))
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from error


def read_text_file(path: Path, limit: int = MAX_BYTES) -> TextFile:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes")
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    try:
        return TextFile(path, data[len(mark) :].decode(encoding), mark, encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not valid {encoding.upper()}; save the file as UTF-8") from error


def has_utf16_mark(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decode_leniently(data: bytes) -> str:
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    return data[len(mark) :].decode(_MARKS.get(mark, "utf-8"), errors="replace")


def write_atomically(path: Path, data: bytes) -> None:
    path = path.resolve()  # Replace what a link points to, not the link.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def user_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{text}: there is no such home folder") from None


def repository_root(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


def digest(*inputs: object) -> str:
    """Name a set of inputs by their content."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_events(path: Path, start: int) -> tuple[list[dict[str, Any]], int]:
    """Read a file of one JSON event on each line. Return those after byte `start`, and where the next begins."""
    with path.open("rb") as stream:
        stream.seek(start)
        *lines, _unfinished = stream.read().split(b"\n")
    events = []
    for line in filter(None, lines):
        with suppress(ValueError):  # Its writer was killed in the middle, so its test stays unfinished.
            events.append(json.loads(redact(line.decode())))
    return events, start + sum(len(line) + 1 for line in lines)
