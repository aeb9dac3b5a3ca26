"""Measured support: the part of matrix.toml that the tool writes."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache

from ..releases import MAIN, Catalog, Release, Span, compact, covers, exact_release, in_order
from ..states import State
from ..system.tables import Table

FEATURE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")


def bug_name(stored: str) -> str:
    """The first release of kvcompat put a number in front of some names, as in `b4-reset-keeps-the-length`."""
    return re.sub(r"^[bs]\d+-", "", stored)


@dataclass(frozen=True)
class Platform:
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
    """The results that one version of the code gave on one platform."""

    platform: Platform
    code: str
    results: Mapping[Release, Mapping[str, State]] = field(default_factory=dict)
    main_commit: str = ""
    # For each known upstream bug that was reproduced, what the same test gave through the shims.
    bugs: Mapping[Release, Mapping[str, State]] = field(default_factory=dict)

    @property
    def releases(self) -> list[Release]:
        return in_order(self.results)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(feature for release in self.releases for feature in self.results[release]))

    def state(self, release: Release, feature: str) -> State:
        return self.results.get(release, {}).get(feature, State.NOT_RUN)

    def bug_state(self, release: Release, name: str, feature: str) -> State | None:
        """Return what became of a bug that is recorded for this release, or None if it was not seen."""
        if release in self.bugs:
            return self.bugs[release].get(name)
        return State.UPSTREAM_BUG if self.state(release, feature) is State.UPSTREAM_BUG else None


def merge(known: Iterable[Measurement], new: Measurement) -> list[Measurement]:
    """Add `new`. It replaces whatever was known of the same releases on the same platform."""
    merged, joined = [], False
    for old in known:
        if old.platform != new.platform:
            merged.append(old)
            continue
        results = {release: states for release, states in old.results.items() if release not in new.results}
        bugs = {release: states for release, states in old.bugs.items() if release in results}
        commit = old.main_commit if MAIN in results else ""
        if old.code == new.code and not joined:
            joined = True
            results, bugs = {**results, **new.results}, {**bugs, **new.bugs}
            merged.append(replace(new, results=results, bugs=bugs, main_commit=commit or new.main_commit))
        elif results:
            merged.append(replace(old, results=results, bugs=bugs, main_commit=commit))
    return merged if joined else [*merged, new]


_PLATFORM_KEYS = [item.name for item in fields(Platform)]
MEASUREMENT_KEYS = (*_PLATFORM_KEYS, "code", "main-commit", "releases", "features", "faults")


def read_measurement(table: Table) -> Measurement:
    releases = table.each("releases", exact_release)
    results = _read_states(table.table("features"), releases)
    seen = _read_states(table.table("faults", optional=True), releases)
    bugs = {r: {bug_name(name): state for name, state in row.items()} for r, row in seen.items() if row}
    platform = Platform(*(table.text(key) for key in _PLATFORM_KEYS))
    return Measurement(platform, table.text("code"), results, table.text("main-commit", ""), bugs)


def _read_states(table: Table, releases: Sequence[Release]) -> dict[Release, dict[str, State]]:
    results: dict[Release, dict[str, State]] = {release: {} for release in releases}

    @cache  # Most features have the same few spans.
    def rows_in(spans: tuple[Span, ...]) -> list[tuple[Release, dict[str, State]]]:
        return [(release, row) for release, row in results.items() if covers(spans, release)]

    for name in table.names():
        if not FEATURE_NAME.fullmatch(name):
            raise table.error(name, "is not a feature name")
        states = table.table(name, [state.value for state in State])
        for state in states.names():
            for release, row in rows_in(tuple(states.each(state, Span.parse))):
                if name in row:
                    raise table.error(name, f"gives {release} two states")
                row[name] = State(state)
    return results


def format_measurement(measurement: Measurement) -> list[str]:
    """Write one [[measured]] block, a line for each feature so that diffs stay readable."""
    header = {**asdict(measurement.platform), "code": measurement.code}
    if measurement.main_commit:
        header["main-commit"] = measurement.main_commit
    lines = ["[[measured]]", *(f"{key} = {toml_string(value)}" for key, value in header.items())]
    releases = measurement.releases
    wrapped = textwrap.wrap(_quoted(releases) + ",", 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
    lines += ["releases = [", *wrapped, "]", "", "[measured.features]"]
    for feature in measurement.features:
        lines.append(_format_states(feature, {release: measurement.state(release, feature) for release in releases}))
    if names := sorted({name for states in measurement.bugs.values() for name in states}):
        lines += ["", "[measured.faults]"]
    for name in names:
        lines.append(_format_states(name, {r: measurement.bugs.get(r, {}).get(name) for r in releases}))
    return lines


def _format_states(name: str, states: Mapping[Release, State | None]) -> str:
    entries = [
        f"{_key(state.value)} = [{_quoted(compact(members, list(states)))}]"
        for state in State
        if (members := {release for release, found in states.items() if found is state})
    ]
    return f"{name} = {{ {', '.join(entries)} }}"


def _key(text: str) -> str:
    return toml_string(text) if " " in text else text


def toml_string(text: str) -> str:
    # TOML's strings are JSON's, except that DEL must be escaped too.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def format_versions(catalog: Catalog) -> list[str]:
    """Write the lines of `releases.versions`, one for each minor."""
    return [f"    {_quoted(patches)}," for patches in catalog.minors.values()]


def _quoted(items: Sequence[object]) -> str:
    return ", ".join(f'"{item}"' for item in items)
