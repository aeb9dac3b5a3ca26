"""Names for transformers releases, and ranges of them."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from packaging.version import Version

from .errors import InputError

MAIN: Final = "main"
Release = Version | Literal["main"]
Minor = tuple[int, int]

_NUMBER = r"(?:0|[1-9][0-9]{0,3})"
_MINOR = re.compile(rf"v?{_NUMBER}\.{_NUMBER}", re.IGNORECASE)
_EXACT = re.compile(rf"v?{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:(?:a|b|rc|\.post){_NUMBER})?", re.IGNORECASE)
_FORMS = "write 4.54, 4.54.0, 4.53..4.56 or main"


class UnlistedReleaseError(InputError, ValueError):
    """A version is well formed, but names no release of the list."""


def minor_of(version: Version) -> Minor:
    return version.major, version.minor


def minor_name(minor: Minor) -> str:
    return f"{minor[0]}.{minor[1]}"


def exact_version(text: str) -> Version:
    if not _EXACT.fullmatch(text):
        raise ValueError(f"{text!r} is not an exact release such as 4.54.1")
    return Version(text)


def exact_release(text: str) -> Release:
    return MAIN if text.lower() == MAIN else exact_version(text)


def in_order(releases: Iterable[Release]) -> list[Release]:
    """Sort without repeats; main comes last."""
    unique = set(releases)
    versions: list[Release] = [*sorted(release for release in unique if isinstance(release, Version))]
    return [*versions, MAIN] if MAIN in unique else versions


@dataclass(frozen=True)
class Span:
    """An inclusive range. An end is a release, a whole minor or open; an open top takes in main."""

    first: Release | Minor | None
    last: Release | Minor | None

    @classmethod
    def parse(cls, text: str) -> "Span":
        ends = [end.strip() for end in text.split("..")]
        if len(ends) > 2 or not any(ends):
            raise ValueError(f"{text!r} is not a version; {_FORMS}")
        span = cls(_parse_end(ends[0], text), _parse_end(ends[-1], text))
        if span._is_backwards():
            raise ValueError(f"the range {text!r} runs backwards")
        return span

    @property
    def is_one_release(self) -> bool:
        return self.first == self.last and not isinstance(self.first, tuple)

    def _is_backwards(self) -> bool:
        if self.first is None:
            return False
        return (Version(minor_name(self.first)) if isinstance(self.first, tuple) else self.first) not in self

    def __contains__(self, release: Release) -> bool:
        if isinstance(release, str):
            return self.last is None or isinstance(self.last, str)
        first, last = self.first, self.last
        if isinstance(first, str):
            return False
        after = first is None or (minor_of(release) >= first if isinstance(first, tuple) else release >= first)
        if last is None or isinstance(last, str):
            return after
        return after and (minor_of(release) <= last if isinstance(last, tuple) else release <= last)


def _parse_end(end: str, whole: str) -> Release | Minor | None:
    if not end:
        return None
    if _MINOR.fullmatch(end):
        return minor_of(Version(end))
    try:
        return exact_release(end)
    except ValueError:
        raise ValueError(f"{whole!r} is not a version; {_FORMS}") from None


def covers(spans: Iterable[Span], release: Release) -> bool:
    return any(release in span for span in spans)


def compact(chosen: Collection[Release], among: Sequence[Release]) -> list[str]:
    """Write `chosen` as ranges of neighbours in `among`. main stands alone."""
    members = set(chosen)
    groups = itertools.groupby(among if members else (), lambda release: (release in members, isinstance(release, str)))
    runs = [list(run) for (is_chosen, _), run in groups if is_chosen]
    return [str(run[0]) if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs]


@dataclass(frozen=True)
class Catalog:
    """The releases that matrix.toml lists, oldest first."""

    versions: tuple[Version, ...]
    yanked: frozenset[Version] = frozenset()

    @property
    def minors(self) -> dict[Minor, list[Version]]:
        return {minor: list(patches) for minor, patches in itertools.groupby(self.versions, key=minor_of)}

    @property
    def last_patches(self) -> list[Version]:
        return [patches[-1] for patches in self.minors.values()]

    def joined(self, versions: Iterable[Version], yanked: Iterable[Version] = ()) -> "Catalog":
        """A yanked release cannot be installed, even if it is listed."""
        yanks = self.yanked.union(yanked)
        return Catalog(tuple(sorted({*self.versions, *versions} - yanks)), yanks)

    def between(self, releases: Sequence[Release]) -> list[Version]:
        """List the others that lie between the first and the last of these."""
        span = Span(releases[0], releases[-1])
        return [version for version in self.versions if version in span and version not in releases]

    def select(self, requests: Sequence[str], *, all_patches: bool = False) -> list[Release]:
        """Turn versions as users write them into exact releases. None means every minor."""
        if not requests:
            return list(self.versions if all_patches else self.last_patches)
        try:
            return in_order(release for text in requests for release in self.expand(text, all_patches=all_patches))
        except UnlistedReleaseError:
            raise
        except ValueError as error:
            raise InputError(str(error)) from error

    def expand(self, text: str, *, all_patches: bool = False) -> list[Release]:
        span = Span.parse(text)
        if isinstance(span.first, Version) and span.first == span.last:
            if span.first in self.yanked:
                raise ValueError(f"transformers {span.first} is yanked; choose another patch")
            return [span.first]  # It may be newer than the list, so the index decides.
        minors = self.minors
        for end in (span.first, span.last):
            if isinstance(end, tuple) and end not in minors:
                raise self._unlisted(minor_name(end))
            if isinstance(end, Version) and end not in self.versions and end not in self.yanked:
                raise self._unlisted(str(end))
        chosen: list[Release] = []
        for patches in minors.values():
            inside = [patch for patch in patches if patch in span]
            chosen += inside if all_patches else inside[-1:]
        if isinstance(span.last, str):
            chosen.append(MAIN)
        if not chosen:
            raise UnlistedReleaseError(f"matrix.toml lists no release in {text!r}")
        return chosen

    def _unlisted(self, name: str) -> UnlistedReleaseError:
        return UnlistedReleaseError(
            f"transformers {name} is not in matrix.toml, which lists {self.versions[0]} to {self.versions[-1]}"
        )
