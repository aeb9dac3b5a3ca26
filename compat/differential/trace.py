"""The record of a program's calls, and what other runs made of it. Any number of processes share it.

It is one SQLite database, and files of arrays. It lasts only as long as the command that made it.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "KVCOMPAT_DIFF"
# Of a token's numbers, relative to those of a typical token. Correct float32 programs stay below a tenth of it.
TOLERANCE = 1e-4

WEIGHT_SUFFIXES = (
    *(".safetensors", ".bin", ".pt", ".pth", ".pth.tar", ".ckpt", ".gguf"),
    *(".pkl", ".pickle", ".npz", ".h5", ".msgpack", ".onnx", ".ot", ".tflite"),
)
_SETTINGS_FILES = ("config.json", "adapter_config.json", "generation_config.json")
_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE calls (id INTEGER PRIMARY KEY, fingerprint, lane, entry);
    CREATE INDEX by_fingerprint ON calls (fingerprint);
    CREATE TABLE unpaired (run, fingerprint, id, lane, PRIMARY KEY (run, fingerprint, id)) WITHOUT ROWID;
    CREATE TABLE pairs (run, id, kind, error, entry);
    CREATE TABLE events (run, name, content);
"""


@dataclass(frozen=True, kw_only=True)
class Orders:
    """What one run of the program is to do."""

    folder: str  # For arrays and weights.
    text_folder: str  # For the database and what is printed, which may hold logins and so stay out of the cache folder.
    run: int  # Run 0 makes the record.
    is_old: bool
    max_bytes: int
    started: float  # Files that are older than this are the user's.
    own_folders: Sequence[str]
    libraries: Sequence[str] = ()  # Installed packages that count as the user's code.
    other_revision: str = ""  # A folder from which no code may be imported.
    has_other_code: bool = False  # The two sides run different revisions.
    tiny: bool = False
    short: bool = False
    legacy: str | None = None  # The release that the code was written for.
    focus: Sequence[str] = ()  # The fingerprints of the call to examine in detail.
    focus_ids: Sequence[int | None] = ()  # The recorded calls that it may be paired with.

    def as_text(self) -> str:
        return json.dumps(asdict(self))


class CallKind(str, Enum):
    FORWARD = "forward"  # Of a model or of one of its layers.
    GENERATE = "generate"
    BACKWARD = "backward"
    OWN_MODULE = "own module"  # Such as a head on top of a model.
    WEIGHTS = "weights"  # No call, but a model that was built.


class Event(str, Enum):
    PROBLEM = "problem"  # Something could not be compared.
    NOTE = "note"
    UNMATCHED_WEIGHTS = "unmatched weights"
    DTYPES = "dtypes"
    DETAILS = "details"
    WROTE = "wrote"  # A tiny checkpoint, in one of the user's folders.


class Fact(str, Enum):
    """What may differ beside the results, the most telling first."""

    CACHE = "number of tokens in the"
    ARGUMENT = "argument"
    SUM = "sum of"
    SETTING = "setting"
    GENERATION_SETTING = "generation setting"
    ATTENTION = "implementation of"


@dataclass(kw_only=True)
class Entry:
    """One call. The fingerprint stands for its tokens, and only calls with the same one are compared."""

    kind: CallKind
    fingerprint: str
    name: str
    is_optional: bool = False  # It is no difference if only one side makes it.
    path: str = ""
    line: int = 0
    test: str = ""
    step: int = 0  # Which pass of `generate`.
    generation: str = ""  # The fingerprint of that `generate`.
    inputs: str = ""
    dtype: str = ""  # The one that the program asked for.
    model_type: str = ""
    length: int = 0  # Of the whole sequence so far.
    limits: dict[str, int] = field(default_factory=dict)  # The model's window and length limit.
    raised: str = ""
    traceback: str = ""
    differs_in: str = ""  # Set by a comparison.
    random_state: str = ""  # Names the state before a model was built.
    weights_file: str = ""
    loaded_parts: list[str] = field(default_factory=list)  # Of that model. They are not copied.
    file: str = ""
    arrays: dict[str, Any] = field(default_factory=dict)  # For each its offset in the file, its dtype and its shape.

    @classmethod
    def parse(cls, text: str) -> "Entry":
        values = json.loads(text)
        return cls(**{**values, "kind": CallKind(values["kind"])})

    def as_text(self) -> str:
        return json.dumps(vars(self))


class Mismatch(NamedTuple):
    recorded_id: int | None  # None for a call that the record lacks.
    error: float
    entry: Entry


class Trace:
    def __init__(self, folder: Path) -> None:
        self._database = sqlite3.connect(folder / "trace.db", 600, isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")

    def close(self) -> None:
        self._database.close()

    def _rows(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, values)

    def create(self) -> None:
        self._database.executescript(_TABLES)

    def expect_all(self, run: int) -> None:
        self._rows("INSERT INTO unpaired SELECT ?, fingerprint, id, lane FROM calls", run)

    def add(self, entry: Entry, lane: str | None) -> None:
        """The calls of one lane must come in the same order in every run."""
        self._rows("INSERT INTO calls VALUES (NULL, ?, ?, ?)", entry.fingerprint, lane, entry.as_text())

    def entry(self, recorded_id: int) -> Entry:
        return Entry.parse(self._rows("SELECT entry FROM calls WHERE id = ?", recorded_id).fetchone()[0])

    def recorded(self, fingerprint: str | None = None) -> Iterator[tuple[int, Entry]]:
        which = "? IS NULL" if fingerprint is None else "fingerprint = ?"
        rows = self._rows(f"SELECT id, entry FROM calls WHERE {which} ORDER BY id", fingerprint)
        return ((recorded_id, Entry.parse(text)) for recorded_id, text in rows)

    def candidates(self, run: int, fingerprint: str) -> Iterator[int]:
        """List the calls that are next in their lanes. Nearly always the first is the one."""
        unpaired = "SELECT min(id) FROM unpaired WHERE run = ? AND fingerprint = ?"
        if (first := self._rows(unpaired, run, fingerprint).fetchall()[0][0]) is not None:
            yield first
            others = self._rows(f"{unpaired} GROUP BY coalesce(lane, id) ORDER BY 1", run, fingerprint).fetchall()
            yield from (recorded_id for (recorded_id,) in others if recorded_id != first)

    def claim(self, run: int, fingerprint: str, recorded_id: int) -> bool:
        """Another process may have been quicker."""
        statement = "DELETE FROM unpaired WHERE run = ? AND fingerprint = ? AND id = ?"
        return self._rows(statement, run, fingerprint, recorded_id).rowcount == 1

    def add_pair(self, run: int, recorded_id: int | None, error: float, entry: Entry) -> None:
        kept = entry.as_text() if entry.differs_in or recorded_id is None else None
        kind = None if entry.raised else entry.kind.value
        self._rows("INSERT INTO pairs VALUES (?, ?, ?, ?, ?)", run, recorded_id, kind, error, kept)

    def count(self, run: int, kind: CallKind) -> int:
        statement = "SELECT count(id) FROM pairs WHERE run = ? AND kind = ?"
        return int(self._rows(statement, run, kind.value).fetchone()[0])

    def worst_agreeing(self, run: int) -> tuple[int | None, float]:
        statement = "SELECT id, max(error) FROM pairs WHERE run = ? AND kind = ? AND entry IS NULL"
        recorded_id, error = self._rows(statement, run, CallKind.FORWARD.value).fetchone()
        return recorded_id, error or 0.0

    def mismatches(self, run: int) -> Iterator[Mismatch]:
        rows = self._rows("SELECT id, error, entry FROM pairs WHERE run = ? AND entry NOTNULL ORDER BY rowid", run)
        return (Mismatch(recorded_id, error, Entry.parse(text)) for recorded_id, error, text in rows)

    def unpaired(self, run: int) -> Iterator[tuple[int, Entry]]:
        rows = self._rows("SELECT id, entry FROM calls JOIN unpaired USING (id) WHERE run = ? ORDER BY id", run)
        return ((recorded_id, Entry.parse(text)) for recorded_id, text in rows)

    def add_event(self, run: int, name: Event, content: object) -> None:
        self._rows("INSERT INTO events VALUES (?, ?, ?)", run, name.value, json.dumps(content))

    def events(self, run: int, name: Event) -> list[Any]:
        statement = "SELECT content FROM events WHERE run = ? AND name = ? GROUP BY content ORDER BY min(rowid)"
        return [json.loads(text) for (text,) in self._rows(statement, run, name.value)]


def printed_path(folder: Path, run: int) -> Path:
    return folder / f"printed-{run}.txt"


def is_weights(path: Path) -> bool:
    return path.name.endswith(WEIGHT_SUFFIXES)


def is_checkpoint(path: Path) -> bool:
    return is_weights(path) or path.name in _SETTINGS_FILES or path.name.endswith(".index.json")
