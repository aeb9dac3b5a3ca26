"""Follows a model's logits across releases: where they change, and which stretches of releases are regressions.

Each release leaves a fingerprint of the logits. Equal fingerprints show that two releases agree. Unequal ones prove
nothing, since the releases may have drawn other weights, so such a pair is compared on one checkpoint.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...differential.sizes import COMPARED_INPUTS, NUMBERS_FOR_AN_INPUT
from ..releases import Release, in_order
from ..states import State
from .models import (
    OTHER_RELEASES,
    Agreement,
    CheckResult,
    Comparison,
    Fingerprint,
    ModelTable,
    Pair,
    are_alike,
    check_name,
)
from .source_bundle import models_code

_STEPS_BACK = 3
_ALONE = State.NOT_RUN, "no other release was compared with it"
_CANNOT_RUN = State.NOT_RUN, "it cannot be built or loaded"


class Change(NamedTuple):
    model: str
    variant: str
    before: Release
    after: Release
    module: str  # The first that differs. It is empty if the later release raises.
    detail: str

    @property
    def settings(self) -> dict[str, object]:
        name, _, value = self.variant.partition("=")
        return {name: json.loads(value) if value in ("true", "false") else value} if name else {}


@dataclass(frozen=True)
class History:
    """One variant of one model, on one kind of device."""

    model: str
    variant: str
    is_cpu: bool
    code: str
    fingerprints: dict[Release, Fingerprint]  # Oldest first. It is empty where the variant does not run.
    comparisons: dict[Pair, Comparison]
    inputs: str = ""  # The one of the compared inputs that it follows, unless it follows them all.

    @cached_property
    def _views(self) -> list["History"]:
        """Each way in which the releases are followed. The earlier view gives the reason of a regression."""
        views = (self, *self._by_input())
        return [*views, *(view._running for view in views if view._running is not view)]

    @cached_property
    def _running(self) -> "History":
        """Releases that do not run the model must not hide a change between those that do."""
        prints = {release: fingerprint for release, fingerprint in self.fingerprints.items() if fingerprint}
        return self if prints == self.fingerprints else replace(self, fingerprints=prints)

    def _by_input(self) -> Iterator["History"]:
        """A lasting change on one input must not hide a regression on another, so each is also followed alone."""
        for index, inputs in enumerate(COMPARED_INPUTS if len(self._steps) > 1 else ()):
            prints = {release: _part(whole, index) for release, whole in self.fingerprints.items()}
            comparisons = {
                pair: made._replace(agreement=Agreement.SAME) if inputs in made.agreeing else made
                for pair, made in self.comparisons.items()
                if prints.get(pair.before)
            }
            yield replace(self, fingerprints=prints, comparisons=comparisons, inputs=inputs)

    def _pair(self, before: Release, after: Release) -> Pair:
        return Pair(self.variant, self.is_cpu, before, after)

    def _agreement(self, before: Release, after: Release) -> Agreement:
        found = self.comparisons.get(self._pair(before, after))
        return found.agreement if found else Agreement.UNKNOWN

    @cached_property
    def _steps(self) -> list[tuple[Release, Release]]:
        """The neighbours whose fingerprints differ."""
        pairs = itertools.pairwise(self.fingerprints.items())
        return [(before, after) for (before, old), (after, new) in pairs if not are_alike(old, new)]

    def _agree(self, before: Release, after: Release) -> bool:
        is_alike = _run_alike(self.fingerprints[before], self.fingerprints[after])
        return is_alike or self._agreement(before, after) is Agreement.SAME

    @cached_property
    def _detours(self) -> list[tuple[Release, Release]]:
        """The release before each change, with those after the next few steps, which may have undone it."""
        return [
            (step[0], after)
            for index, step in enumerate(self._steps, 1)
            if self._agreement(*step) is Agreement.DIFFERENT
            for _, after in self._steps[index : index + _STEPS_BACK]
        ]

    @cached_property
    def _stretches(self) -> list[list[Release]]:
        starts = {after for before, after in self._steps if self._agreement(before, after) is not Agreement.SAME}
        # A release that loads a checkpoint wrongly may save one that the next release, which is right, reads alike.
        returns = {before: after for before, after in reversed(self._detours) if self._agree(before, after)}
        starts |= set(returns.values())
        stretches: list[list[Release]] = []
        for release in self.fingerprints:
            if release in starts or not stretches:
                stretches.append([])
            stretches[-1].append(release)
        return stretches

    def _share_a_fingerprint(self, one: list[Release], other: list[Release]) -> bool:
        ours, theirs = ({self.fingerprints[release] for release in stretch} for stretch in (one, other))
        return any(itertools.starmap(_run_alike, itertools.product(ours, theirs)))

    @cached_property
    def _kinds(self) -> list[int]:
        """For each stretch, the number of the first one that gives the same logits."""
        kinds: list[int] = []
        for index, new in enumerate(self._stretches):
            agreeing = (
                kind
                for kind, old in zip(kinds, self._stretches, strict=False)
                if self._share_a_fingerprint(old, new) or self._agreement(old[-1], new[0]) is Agreement.SAME
            )
            kinds.append(next(agreeing, index))
        return kinds

    def _entering(self, index: int) -> Agreement:
        return self._agreement(self._stretches[index - 1][-1], self._stretches[index][0])

    def _is_a_change(self, index: int) -> bool:
        return self._entering(index) is Agreement.DIFFERENT

    @property
    def pairs(self) -> list[Pair]:
        """List what must be compared on one checkpoint."""
        return list(dict.fromkeys(pair for view in self._views for pair in view._own_pairs))

    @property
    def _own_pairs(self) -> list[Pair]:
        wanted = (*self._steps, *self._detours)
        prints = self.fingerprints
        return [self._pair(old, new) for old, new in wanted if prints[old] and not are_alike(prints[old], prints[new])]

    def changes(self, releases: Collection[Release] | None = None) -> Iterator[Change]:
        """With `releases`, only those that one of them brings, or that lie between two of them which disagree."""
        return (change for view in self._views for change in view._own_changes(releases))

    def _own_changes(self, releases: Collection[Release] | None) -> Iterator[Change]:
        kinds, chosen = self._kinds, self.fingerprints.keys() if releases is None else set(releases)
        places = [index for index, stretch in enumerate(self._stretches) if not chosen.isdisjoint(stretch)]
        spans = [range(old + 1, new + 1) for old, new in itertools.pairwise(places) if kinds[old] != kinds[new]]
        for index, (old, new) in enumerate(itertools.pairwise(self._stretches), 1):
            if self._is_a_change(index) and (new[0] in chosen or any(index in span for span in spans)):
                found = self.comparisons[self._pair(old[-1], new[0])]
                yield Change(self.model, self.variant, old[-1], new[0], found.module, found.detail)

    def _enclosed(self) -> Iterator[tuple[int, int]]:
        """Give the agreeing stretches on both sides of each regression, the widest first."""
        pairs = itertools.combinations(range(len(self._kinds)), 2)
        agreeing = [(first, last) for first, last in pairs if self._kinds[first] == self._kinds[last]]
        nearest = ((first, last) for first, last in agreeing if self._kinds[first] not in self._kinds[first + 1 : last])
        return iter(sorted(nearest, key=lambda pair: pair[0] - pair[1]))

    def verdicts(self) -> dict[Release, tuple[State, str]]:
        running = self._running
        found = dict.fromkeys(self.fingerprints, _CANNOT_RUN)
        found |= dict.fromkeys(running.fingerprints, _ALONE if len(running.fingerprints) == 1 else (State.PASS, ""))
        for old, new in itertools.pairwise(running._stretches):
            if self._agreement(old[-1], new[0]) is Agreement.UNKNOWN:
                why = self.comparisons.get(self._pair(old[-1], new[0]))
                reason = f"it may differ from {old[-1]}: {why.detail if why else 'the two were not compared'}"
                found[new[0]] = State.NOT_RUN, reason
        for view in reversed(self._views):
            found |= view._regressions()
        return found

    def _regressions(self) -> dict[Release, tuple[State, str]]:
        found: dict[Release, tuple[State, str]] = {}
        stretches, where = self._stretches, self.inputs and f" on {self.inputs}"
        for first, last in self._enclosed():
            if any(map(self._is_a_change, range(first + 1, last + 1))):
                reason = f"it differs from {stretches[first][-1]} and {stretches[last][0]}, which agree{where}"
                found |= dict.fromkeys(itertools.chain(*stretches[first + 1 : last]), (State.UPSTREAM_BUG, reason))
        return found


def _run_alike(one: Fingerprint, other: Fingerprint) -> bool:
    """Two releases that cannot run a model do not make a regression of one between them that can."""
    return bool(one) and are_alike(one, other)


def _part(whole: Fingerprint, index: int) -> Fingerprint:
    own = whole[index * NUMBERS_FOR_AN_INPUT : (index + 1) * NUMBERS_FOR_AN_INPUT]
    return (*own, *whole[len(COMPARED_INPUTS) * NUMBERS_FOR_AN_INPUT :]) if any(own) else ()


def histories(table: ModelTable, model: str) -> Iterator[History]:
    by_origin = table.fingerprints.get(model, {})
    place = {release: index for index, release in enumerate(in_order(origin.release for origin in by_origin))}
    groups: dict[tuple[str, bool, str], dict[Release, Fingerprint]] = defaultdict(dict)
    for origin in sorted(by_origin, key=lambda origin: place[origin.release]):
        for variant, fingerprint in by_origin[origin].items():
            groups[variant, origin.is_cpu, origin.code][origin.release] = fingerprint
    for key, fingerprints in sorted(groups.items()):
        yield History(model, *key, fingerprints, table.comparisons.get(model, {}))


def changes_of(table: ModelTable, model: str, releases: Collection[Release] | None = None) -> list[Change]:
    found = dict.fromkeys(change for history in histories(table, model) for change in history.changes(releases))
    order = in_order(change.after for change in found)
    return sorted(found, key=lambda change: order.index(change.after))


def judge(table: ModelTable, whole: ModelTable, models: Collection[str] | None = None) -> None:
    """Set the check `other-releases` in `table`, by all that is known, and drop the comparisons that none needs."""
    for model in table.fingerprints if models is None else table.fingerprints.keys() & models:
        by_origin, found = table.fingerprints[model], list(histories(whole, model))
        for history in (history for history in found if history.code == models_code()):
            verdicts, check = history.verdicts(), check_name(OTHER_RELEASES, history.variant)
            for origin, own in by_origin.items():
                if history.variant in own and (origin.is_cpu, origin.code) == (history.is_cpu, history.code):
                    state, reason = verdicts[origin.release]
                    rows = table.rows[model]
                    if (state, reason) == _CANNOT_RUN and rows[origin][check].stock is State.NOT_RUN:
                        continue  # The row has the error.
                    rows[origin] = {**rows[origin], check: CheckResult(state, state, reason, reason)}
        needed = {pair for history in found for pair in history.pairs}
        if kept := {pair: made for pair, made in table.comparisons.pop(model, {}).items() if pair in needed}:
            table.comparisons[model] = kept
