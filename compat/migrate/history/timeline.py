"""Sets of releases as the bits of an integer, so that guards and histories combine with `&` and `|`."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce

from packaging.version import Version

from ...matrix.record.pins import specifier_for
from ...matrix.releases import Catalog, Release, Span, compact, minor_name, minor_of

NO_RELEASE = "<0"


class Timeline:
    def __init__(self, releases: Sequence[Version]) -> None:
        self.releases = tuple(releases)
        self.catalog = Catalog(self.releases)
        self.all = (1 << len(releases)) - 1
        self.specifier = cache(self._specifier)
        self.describe = cache(self._describe)
        self._of_span = cache(lambda span: self.where(span.__contains__))

    def where(self, holds: Callable[[Version], object]) -> int:
        return sum(1 << index for index, release in enumerate(self.releases) if holds(release))

    def only(self, release: Release) -> int:
        """0 for a release that is not known here."""
        return self.where(lambda known: known == release)

    def spanning(self, spans: Iterable[Span]) -> int:
        return any_of(map(self._of_span, spans))

    def members(self, mask: int) -> list[Version]:
        return [release for index, release in enumerate(self.releases) if mask >> index & 1]

    def _specifier(self, mask: int) -> str:
        return specifier_for(set(self.members(mask)), self.catalog) if mask else NO_RELEASE

    def _describe(self, mask: int) -> str:
        """Write releases for people, as in `4.37 to 4.53, 5.5 and later`."""
        minors, phrases = self.catalog.minors, []

        def name(text: str, end: int) -> str:
            minor = minor_of(Version(text))
            return minor_name(minor) if str(minors[minor][end]) == text else text

        for span in compact(set(self.members(mask)), self.releases):
            first, last = name(span.split("..")[0], 0), name(span.split("..")[-1], -1)
            if span.endswith(str(self.releases[-1])):
                phrases.append(f"{first} and later")
            else:
                phrases.append(first if first == last else f"{first} to {last}" if ".." in span else span)
        return ", ".join(phrases) or "no release"


def any_of(masks: Iterable[int]) -> int:
    return reduce(operator.or_, masks, 0)


def after_last(mask: int) -> int:
    """Every release that is newer than all of `mask`."""
    return -1 << mask.bit_length()


def after_first(mask: int) -> int:
    """Every release from the oldest of `mask` on."""
    return -(mask & -mask)
