"""Chooses the releases that `range` runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from packaging.version import Version

from ...matrix.downstream.declarations import Declared
from ...matrix.errors import InputError
from ...matrix.record.config import Matrix
from ...matrix.record.published import Published, check_spelling, find_published
from ...matrix.releases import Release, Span, covers, in_order, minor_of
from ...matrix.runs.shards import Shard


class RangeMode(Enum):
    REPORT = auto()
    CHECK = auto()
    WRITE = auto()


@dataclass(frozen=True, kw_only=True)
class RangeOptions:
    versions: Sequence[str] = ()
    declared: Declared | None = None
    mode: RangeMode = RangeMode.REPORT
    exhaustive: bool = False
    all_patches: bool = False
    shard: Shard = field(default_factory=Shard)
    allow_skips: bool = False
    fail_on_deprecation: bool = False

    def allowed(self, releases: Iterable[Release]) -> list[Version]:
        return [release for release in final(releases) if self.declared and self.declared.allows(release)]

    def judged(self, releases: Sequence[Release]) -> list[Release]:
        """main and prereleases run only when they are named, and then they count."""
        return in_order([*self.allowed(releases), *set(releases).difference(final(releases))])


@dataclass(frozen=True, kw_only=True)
class RangePlan:
    releases: list[Release]  # Of this shard.
    all_shards: list[Release]
    published: Published
    decisive: frozenset[Release] = frozenset()  # A failure there fails the check or narrows the declared range.
    baseline: Version | None = None  # An allowed release that shows which tests should pass, if no other does.
    stand_ins: Sequence[Release] = ()  # Other shards' releases, to try if the project rules out all of this one's.
    unseen: Sequence[Version] = ()  # They would have had to run, and the index could not say whether they exist.


def final(releases: Iterable[Release]) -> list[Version]:
    """main and prereleases never move a pin."""
    return [release for release in releases if isinstance(release, Version) and not release.is_prerelease]


def plan_range(options: RangeOptions, matrix: Matrix, notify: Callable[[str], None]) -> RangePlan:
    check_spelling(options.versions)
    published = find_published(matrix, notify)
    whole = _choose(options, published)
    releases = [release for release in whole if _is_in(options.shard, release)]
    if options.mode is RangeMode.REPORT:
        return RangePlan(releases=releases, all_shards=whole, published=published)
    decisive = frozenset(options.judged(releases))
    if options.mode is RangeMode.WRITE:
        others = options.allowed(set(published.everything.versions).difference(releases))
        baseline = None if options.allow_skips else max(others, default=None)
        return RangePlan(releases=releases, all_shards=whole, published=published, decisive=decisive, baseline=baseline)
    spans = [span for span in map(Span.parse, options.versions) if not span.is_one_release]
    unseen = [v for v in options.allowed(published.unseen) if not options.versions or covers(spans, v)]
    # One shard makes sure that the project does not rule out every release, which would leave them all green.
    judged = options.judged(whole)[::-1]
    stand_ins = [release for release in judged if release not in decisive] if decisive & {*judged[:1]} else []
    return RangePlan(
        releases=releases, all_shards=whole, published=published, decisive=decisive, stand_ins=stand_ins, unseen=unseen
    )


def _choose(options: RangeOptions, published: Published) -> list[Release]:
    everything, versions = published.everything, options.versions
    if options.mode is RangeMode.REPORT and not (options.exhaustive or options.all_patches):
        return published.catalog_for(versions).select(versions)
    if versions:
        chosen, oldest = everything.select(versions, all_patches=True), minor_of(published.listed.versions[0])
        # A span with no lower end starts where the list does, or the declared range.
        named = [span for span in map(Span.parse, versions) if span.first is not None]
        older = {v for v in final(chosen) if minor_of(v) < oldest and not covers(named, v) and not options.allowed([v])}
        return [release for release in chosen if release not in older]
    if options.mode is RangeMode.CHECK or (
        options.mode is RangeMode.REPORT and options.exhaustive and options.declared
    ):
        return in_order(options.allowed(everything.versions))
    return [version for version in everything.versions if minor_of(version) in published.current.minors]


def _is_in(shard: Shard, release: Release) -> bool:
    """By the release's own number, so that no release changes shards when another is published between two jobs."""
    number = sum(release.release[1:]) if isinstance(release, Version) else 0
    return number % shard.count == shard.index - 1


def choose_mode(*, check: bool, write: bool, shard: str | None) -> RangeMode:
    if check and write:
        raise InputError("give --check or --write, not both")
    if shard is not None and not check:
        raise InputError("--shard goes with --check")
    return RangeMode.CHECK if check else RangeMode.WRITE if write else RangeMode.REPORT
