"""Derives a version range from measured support."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..errors import InputError, PinError, SetupError
from ..releases import Catalog, Minor, Release, compact, minor_name, minor_of
from ..system.tables import suggestion
from .config import DEPENDENCIES, Matrix
from .published import Published, known_releases
from .staleness import Suite
from .support import Measurement

# Where a major version ended. A pin across it must know which minors lie between.
_LAST_MINOR = {4: 57}
_STALE = "are stale, since the code, the tests or the packages changed"


@dataclass(frozen=True)
class Pin:
    extra: str
    specifier: str
    measured: list[Version]
    not_run: list[Version]  # Patches of those minors that it excludes only for lack of a run.


def pin_name(extra: str) -> str:
    return "the project's range" if extra == DEPENDENCIES else f"the extra `{extra}`"


def current_pins(matrix: Matrix, suite: Suite) -> list[Pin]:
    """A block that is stale in part still speaks for its other features."""
    by_age = replace(matrix, measured=suite.split_by_age(matrix.measured))
    return derive_pins(by_age, suite.code, suite.expectations.features)


def require_nothing_stale(matrix: Matrix, suite: Suite) -> None:
    """Raise unless each recorded result, whether or not a pin needs it, is current on some platform."""
    stale: set[tuple[Release, str]] = set()
    current: set[tuple[Release, str]] = set()
    for block in suite.split_by_age(matrix.measured):
        results = current if block.code == suite.code else stale
        results.update(
            (release, name) for release in matrix.catalog.versions for name in block.results.get(release, ())
        )
    lacking = stale - current
    features = {feature for _, feature in lacking}
    if parts := [part.name for part in suite.expectations.parts if features.intersection(part.features)]:
        releases = [
            release for release in matrix.catalog.versions if any((release, name) in lacking for name in features)
        ]
        raise PinError(
            f"the results for {', '.join(parts)} on {len(releases)} of the releases {_STALE}. "
            f"Run: kvcompat run {_as_arguments(releases, matrix.catalog)} --write --stale"
        )


def derive_pins(matrix: Matrix, code: str, known_features: Collection[str]) -> list[Pin]:
    if not matrix.extras:
        raise InputError(f"{matrix.path} has no [extras], so there is nothing to pin")
    for extra, features in matrix.extras.items():
        for feature in set(features) - set(known_features):
            raise InputError(
                f"{matrix.path}: `extras.{extra}` needs the unknown feature `{feature}`; "
                + suggestion(feature, known_features)
            )
    known = known_releases(matrix)
    return [
        derive_pin(extra, needs, matrix.catalog, known, matrix.measured, code) for extra, needs in matrix.extras.items()
    ]


def derive_pin(
    extra: str, features: Sequence[str], catalog: Catalog, known: Catalog, measured: Sequence[Measurement], code: str
) -> Pin:
    """`catalog` is the list in matrix.toml, and `known` also has the releases that it leaves out."""
    current = [measurement for measurement in measured if measurement.code == code]
    verdicts = {version: _is_accepted(version, features, current) for version in catalog.versions}
    _require_results(extra, features, verdicts, catalog, measured, code)
    accepted = [version for version, verdict in verdicts.items() if verdict and version not in known.yanked]
    if not accepted:
        raise PinError(f"no release has every feature that {pin_name(extra)} needs")
    _require_failures_rerun(extra, features, accepted, measured, code)
    minors = set(map(minor_of, accepted))
    not_run = [version for version in known.versions if minor_of(version) in minors and verdicts.get(version) is None]
    return Pin(extra, specifier_for(accepted, known), accepted, not_run)


def require_all_run(pins: Sequence[Pin], published: Published) -> None:
    """A pin is derived offline. Before it is written, the index must have no other release that it allows."""
    for pin in pins:
        if published.unseen_in(pin.specifier):
            raise SetupError(f"without the package index there is no telling what {pin_name(pin.extra)} would allow")
        allowed = SpecifierSet(pin.specifier).filter(published.everything.versions)
        if new := " ".join(str(version) for version in allowed if version not in pin.measured):
            raise PinError(
                f"{pin_name(pin.extra)} would allow new releases that have not run. "
                f"Run: kvcompat releases --write && kvcompat run {new} --write"
            )


def is_allowed(
    release: Release, features: Sequence[str], fresh: Sequence[Measurement], known: Sequence[Measurement]
) -> bool | None:
    """A `known` failure counts, stale or not. Only `fresh` blocks can allow. None means that results are missing."""
    if _is_accepted(release, features, known) is False:
        return False
    return _is_accepted(release, features, fresh)


def _is_accepted(version: Release, features: Sequence[str], measured: Sequence[Measurement]) -> bool | None:
    """A failure on any platform excludes the release. None means that results are missing."""
    states = [[measurement.state(version, feature) for feature in features] for measurement in measured]
    if any(state.is_conclusive and not state.is_accepted for on_platform in states for state in on_platform):
        return False
    return any(all(state.is_accepted for state in on_platform) for on_platform in states) or None


def _require_results(
    extra: str,
    features: Sequence[str],
    verdicts: dict[Version, bool | None],
    catalog: Catalog,
    measured: Sequence[Measurement],
    code: str,
) -> None:
    # A patch that has never run is just excluded. One that went stale would narrow the pin unnoticed.
    needed = {*catalog.last_patches, *(release for old in measured if old.code != code for release in old.results)}
    lacking = [version for version, verdict in verdicts.items() if verdict is None and version in needed]
    if not lacking:
        return
    stale = [old for old in measured if old.code != code and not set(features).isdisjoint(old.features)]
    is_stale = any(version in old.results for old in stale for version in lacking)
    cause, options = (_STALE, "--write --stale") if is_stale else ("are missing", "--write")
    raise PinError(
        f"cannot derive {pin_name(extra)}: the results for {len(lacking)} of the releases {cause}. "
        f"Run: kvcompat run {_as_arguments(lacking, catalog)} {options}"
    )


def _as_arguments(releases: Sequence[Version], catalog: Catalog) -> str:
    last_patches = catalog.last_patches
    earlier = [str(version) for version in releases if version not in last_patches]
    if earlier and len(releases) == len(catalog.versions):
        return "--all-patches"
    return " ".join([*compact(releases, last_patches), *earlier])


def _require_failures_rerun(
    extra: str, features: Sequence[str], allowed: Sequence[Version], measured: Sequence[Measurement], code: str
) -> None:
    """A pass on one platform must not outlive a failure on another just because that went stale."""
    for old in measured:
        failed = [str(v) for v in allowed if old.code != code and _is_accepted(v, features, [old]) is False]
        if failed:
            raise PinError(
                f"cannot derive {pin_name(extra)}: a stale block excludes releases on {old.platform}. "
                f"On that platform run: kvcompat run {' '.join(failed)} --write, or else delete the block"
            )


def specifier_for(allowed: Collection[Version], catalog: Catalog) -> str:
    """Write the range that allows these releases, and no other that the catalog has."""
    catalog = catalog.joined(allowed)
    floor, top, minors = min(allowed), max(allowed), catalog.minors
    clauses = [f">={floor}"]
    for minor in _minors_between(minor_of(floor), minor_of(top), minors):
        patches = [*minors.get(minor, []), *(version for version in catalog.yanked if minor_of(version) == minor)]
        if any(patch in allowed for patch in patches):
            clauses += [f"!={patch}" for patch in sorted(patches) if floor < patch and patch not in allowed]
        else:
            clauses.append(f"!={minor_name(minor)}.*")
    if top == minors[minor_of(top)][-1]:
        return ",".join([*clauses, f"<{top.major}.{top.minor + 1}"])
    # The minor's last patch failed, so its next one cannot be assumed to pass.
    later = [f"!={patch}" for patch in (*catalog.versions, *catalog.yanked) if patch > top]
    return ",".join([*(clause for clause in clauses if clause not in later), f"<={top}"])


def _minors_between(first: Minor, last: Minor, listed: Collection[Minor]) -> Iterator[Minor]:
    for major in range(first[0], last[0] + 1):
        newest = max((minor for listed_major, minor in listed if listed_major == major), default=0)
        stop = last[1] if major == last[0] else max(newest, _LAST_MINOR.get(major, 0))
        yield from ((major, minor) for minor in range(first[1] if major == first[0] else 0, stop + 1))
