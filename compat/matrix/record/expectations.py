"""What the suite declares: its features, and the upstream bugs that it knows of."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..releases import Release, Span, covers
from ..system.tables import Table, parse_toml, suggestion
from .parts import SuitePart, read_parts
from .support import FEATURE_NAME

# They say how to judge the tests, which never read them.
TABLES = re.compile(r"suite/(features|parts|\w*bugs)\.toml")


@dataclass(frozen=True)
class UpstreamBug:
    name: str
    feature: str
    releases: tuple[Span, ...]
    tests: tuple[str, ...]
    symptom: re.Pattern[str]
    reason: str

    def names(self, test: str) -> bool:
        # Only `*` is special, because test ids are full of brackets.
        return any(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), test) for pattern in self.tests)


@dataclass(frozen=True)
class Expectations:
    features: dict[str, str]
    bugs: tuple[UpstreamBug, ...]
    sampled: frozenset[str] = frozenset()  # Features that are absent only if all of their tests are.
    parts: tuple[SuitePart, ...] = ()

    def bugs_of(self, release: Release) -> list[UpstreamBug]:
        return [bug for bug in self.bugs if covers(bug.releases, release)]

    def of_parts(self, parts: Sequence[SuitePart]) -> "Expectations":
        chosen = {feature for part in parts for feature in part.features}
        features = {name: text for name, text in self.features.items() if name in chosen}
        bugs = tuple(bug for bug in self.bugs if bug.feature in chosen)
        return Expectations(features, bugs, self.sampled & chosen, tuple(parts))


def read_expectations(files: Mapping[str, str]) -> Expectations:
    def table(name: str, known: tuple[str, ...] | None = None) -> Table:
        return Table(parse_toml(files.get(name, ""), Path(name)), Path(name), known=known)

    described = table("suite/features.toml")
    detailed = {
        name: described.table(name, ("text", "absent")) for name in described.names() if described.is_table(name)
    }
    features = {
        name: detailed[name].text("text") if name in detailed else described.text(name) for name in described.names()
    }
    keys = ("name", "feature", "releases", "tests", "symptom", "reason")
    tables = sorted(name for name in files if re.fullmatch(r"suite/\w*bugs\.toml", name))
    entries = [entry for name in tables for entry in table(name, ("bugs",)).tables("bugs", keys)]
    bugs = tuple(_read_bug(entry, features) for entry in entries)
    names = [bug.name for bug in bugs]
    for entry, name in zip(entries, names, strict=True):
        if not FEATURE_NAME.fullmatch(name) or names.count(name) > 1:
            raise entry.error("name", "must be unique, in lower-case letters, digits and hyphens")
    sampled = frozenset(name for name, row in detailed.items() if row.text("absent") == "all")
    return Expectations(features, bugs, sampled, read_parts(table("suite/parts.toml"), features, files))


def _read_bug(entry: Table, features: dict[str, str]) -> UpstreamBug:
    feature = entry.text("feature")
    if feature not in features:
        raise entry.error("feature", f"is unknown; {suggestion(feature, features)}")
    try:
        symptom = re.compile(entry.text("symptom"))
    except re.error as error:
        raise entry.error("symptom", f"is not a regular expression: {error}") from error
    if symptom.search(""):
        raise entry.error("symptom", "would match any failure")
    releases, tests = entry.each("releases", Span.parse), entry.each("tests", str)
    return UpstreamBug(entry.text("name"), feature, tuple(releases), tuple(tests), symptom, entry.text("reason"))
