"""Measured support: the part of matrix.toml that the tool writes."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace

import tomlkit

from .releases import MAIN, Release, Span, compact, covers, exact_release, in_order
from .states import State
from .tables import Table

FEATURE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")


@dataclass(frozen=True)
class Base:
    """What a result was measured on, apart from transformers."""

    python: str
    torch: str
    device: str
    kernel: str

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

    @property
    def releases(self) -> list[Release]:
        return in_order(self.cells)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(feature for release in self.releases for feature in self.cells[release]))

    def state(self, release: Release, feature: str) -> State:
        return self.cells.get(release, {}).get(feature, State.NOT_RUN)

    def ranges(self, feature: str) -> dict[State, list[str]]:
        releases = self.releases
        chosen = {state: {r for r in releases if self.state(r, feature) is state} for state in State}
        return {state: compact(members, releases) for state, members in chosen.items() if members}


def merge(known: Iterable[Measurement], new: Measurement) -> list[Measurement]:
    """Add `new`. It replaces whatever was known of the same releases on the same base."""
    merged, joined = [], False
    for old in known:
        if old.base != new.base:
            merged.append(old)
            continue
        cells = {release: states for release, states in old.cells.items() if release not in new.cells}
        commit = old.main_commit if MAIN in cells else ""
        if old.code == new.code and not joined:
            joined = True
            merged.append(replace(new, cells={**cells, **new.cells}, main_commit=commit or new.main_commit))
        elif cells:
            merged.append(replace(old, cells=cells, main_commit=commit))
    return merged if joined else [*merged, new]


_BASE_KEYS = [item.name for item in fields(Base)]
MEASUREMENT_KEYS = (*_BASE_KEYS, "code", "main-commit", "releases", "features")


def read_measurement(table: Table) -> Measurement:
    cells: dict[Release, dict[str, State]] = {release: {} for release in table.each("releases", exact_release)}
    features = table.table("features")
    for feature in features.names():
        if not FEATURE_NAME.fullmatch(feature):
            raise features.error(feature, "is not a feature name")
        states = features.table(feature, [state.value for state in State])
        for state in states.names():
            spans = states.each(state, Span.parse)
            for release in (release for release in cells if covers(spans, release)):
                if feature in cells[release]:
                    raise features.error(feature, f"gives {release} two states")
                cells[release][feature] = State(state)
    base = Base(*(table.text(key) for key in _BASE_KEYS))
    return Measurement(base, table.text("code"), cells, table.text("main-commit", ""))


def format_measurement(measurement: Measurement) -> list[str]:
    """Write one [[measured]] block, a line for each feature so that diffs stay readable."""
    header = {**asdict(measurement.base), "code": measurement.code}
    if measurement.main_commit:
        header["main-commit"] = measurement.main_commit
    lines = ["[[measured]]", *(f"{key} = {tomlkit.item(value).as_string()}" for key, value in header.items())]
    releases = textwrap.wrap(
        _quoted(measurement.releases) + ",", 100, initial_indent=" " * 4, subsequent_indent=" " * 4
    )
    lines += ["releases = [", *releases, "]", "", "[measured.features]"]
    for feature in measurement.features:
        ranges = measurement.ranges(feature).items()
        states = (f"{tomlkit.key(state.value).as_string()} = [{_quoted(spans)}]" for state, spans in ranges)
        lines.append(f"{feature} = {{ {', '.join(states)} }}")
    return lines


def _quoted(items: Sequence[object]) -> str:
    return ", ".join(f'"{item}"' for item in items)
