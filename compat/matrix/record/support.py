"""Measured support: the part of matrix.toml that the tool writes."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace

from ..releases import MAIN, Catalog, Release, Span, compact, covers, exact_release, in_order
from ..states import State
from ..system.tables import Table

FEATURE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")


def fault_name(stored: str) -> str:
    """The first release of kvcompat put a number in front of some names, as in `b4-reset-keeps-the-length`."""
    return re.sub(r"^[bs]\d+-", "", stored)


@dataclass(frozen=True)
class Base:
    """What a result was measured on, apart from transformers."""

    python: str
    torch: str
    device: str
    kernel: str

    @property
    def is_emulated(self) -> bool:
        return self.device.startswith("emulated")

    def __str__(self) -> str:
        kernel = "" if self.kernel == "none" else f", {self.kernel}"
        return f"Python {self.python}, torch {self.torch}, {self.device}{kernel}"


@dataclass(frozen=True)
class Measurement:
    """The cells that one version of the code gave on one base."""

    base: Base
    code: str
    cells: Mapping[Release, Mapping[str, State]] = field(default_factory=dict)
    main_commit: str = ""
    # For each recorded fault that was reproduced, what the same test gave through the shims.
    faults: Mapping[Release, Mapping[str, State]] = field(default_factory=dict)

    @property
    def releases(self) -> list[Release]:
        return in_order(self.cells)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(feature for release in self.releases for feature in self.cells[release]))

    def state(self, release: Release, feature: str) -> State:
        return self.cells.get(release, {}).get(feature, State.NOT_RUN)

    def fault_state(self, release: Release, name: str, feature: str) -> State | None:
        """Return what became of a fault that is recorded for this release, or None if it was not seen."""
        if release in self.faults:
            return self.faults[release].get(name)
        return State.FAULT if self.state(release, feature) is State.FAULT else None


def merge(known: Iterable[Measurement], new: Measurement) -> list[Measurement]:
    """Add `new`. It replaces whatever was known of the same releases on the same base."""
    merged, joined = [], False
    for old in known:
        if old.base != new.base:
            merged.append(old)
            continue
        cells = {release: states for release, states in old.cells.items() if release not in new.cells}
        faults = {release: states for release, states in old.faults.items() if release in cells}
        commit = old.main_commit if MAIN in cells else ""
        if old.code == new.code and not joined:
            joined = True
            cells, faults = {**cells, **new.cells}, {**faults, **new.faults}
            merged.append(replace(new, cells=cells, faults=faults, main_commit=commit or new.main_commit))
        elif cells:
            merged.append(replace(old, cells=cells, faults=faults, main_commit=commit))
    return merged if joined else [*merged, new]


_BASE_KEYS = [item.name for item in fields(Base)]
MEASUREMENT_KEYS = (*_BASE_KEYS, "code", "main-commit", "releases", "features", "faults")


def read_measurement(table: Table) -> Measurement:
    releases = table.each("releases", exact_release)
    cells = _read_states(table.table("features"), releases)
    seen = _read_states(table.table("faults", optional=True), releases)
    faults = {r: {fault_name(name): state for name, state in row.items()} for r, row in seen.items() if row}
    base = Base(*(table.text(key) for key in _BASE_KEYS))
    return Measurement(base, table.text("code"), cells, table.text("main-commit", ""), faults)


def _read_states(table: Table, releases: Sequence[Release]) -> dict[Release, dict[str, State]]:
    cells: dict[Release, dict[str, State]] = {release: {} for release in releases}
    for name in table.names():
        if not FEATURE_NAME.fullmatch(name):
            raise table.error(name, "is not a feature name")
        states = table.table(name, [state.value for state in State])
        for state in states.names():
            spans = states.each(state, Span.parse)
            for release in (release for release in cells if covers(spans, release)):
                if name in cells[release]:
                    raise table.error(name, f"gives {release} two states")
                cells[release][name] = State(state)
    return cells


def format_measurement(measurement: Measurement) -> list[str]:
    """Write one [[measured]] block, a line for each feature so that diffs stay readable."""
    header = {**asdict(measurement.base), "code": measurement.code}
    if measurement.main_commit:
        header["main-commit"] = measurement.main_commit
    lines = ["[[measured]]", *(f"{key} = {toml_string(value)}" for key, value in header.items())]
    releases = measurement.releases
    wrapped = textwrap.wrap(_quoted(releases) + ",", 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
    lines += ["releases = [", *wrapped, "]", "", "[measured.features]"]
    for feature in measurement.features:
        lines.append(_format_states(feature, {release: measurement.state(release, feature) for release in releases}))
    if names := sorted({name for states in measurement.faults.values() for name in states}):
        lines += ["", "[measured.faults]"]
    for name in names:
        lines.append(_format_states(name, {r: measurement.faults.get(r, {}).get(name) for r in releases}))
    return lines


def _format_states(name: str, states: Mapping[Release, State | None]) -> str:
    entries = [
        f"{toml_string(state.value) if ' ' in state.value else state} = [{_quoted(compact(members, list(states)))}]"
        for state in State
        if (members := {release for release, found in states.items() if found is state})
    ]
    return f"{name} = {{ {', '.join(entries)} }}"


def toml_string(text: str) -> str:
    # TOML's strings are JSON's, except that DEL must be escaped too.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def format_versions(catalog: Catalog) -> list[str]:
    """Write the lines of `releases.versions`, one for each minor."""
    return [f"    {_quoted(patches)}," for patches in catalog.minors.values()]


def _quoted(items: Sequence[object]) -> str:
    return ", ".join(f'"{item}"' for item in items)
