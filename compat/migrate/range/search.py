"""Chooses which releases to run next. Passing sets are islands with holes, so plain bisection would miss them."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    passes: bool
    kind: Hashable = None  # Failures of one kind have the same error at the same place.
    is_evidence: bool = True


@dataclass(frozen=True)
class Search:
    """Releases are numbered from 0, oldest first."""

    stretches: Sequence[range]  # Neighbouring releases. Nothing is inferred from one stretch to another.
    changes: Collection[int]  # Releases that a known change lies just before.
    confirm_holes: bool = False
    wanted: Collection[int] = ()  # Run whatever the others show.

    def next_to_run(self, known: Mapping[int, Outcome]) -> list[int]:
        """An empty answer means that the rest can be inferred."""
        everything = [index for stretch in self.stretches for index in stretch]
        ends = {index for stretch in self.stretches for index in (stretch[0], stretch[-1])}
        first = [index for index in everything if index in ends or index in self.changes or index in self.wanted]
        if missing := [index for index in first if index not in known]:
            return missing
        passing = [index for index, outcome in known.items() if outcome.passes]
        if not passing:  # That a command fails everywhere is never inferred.
            return [index for index in everything if index not in known]
        chosen: list[int] = []
        for left, right in self._gaps(known):
            is_hole = not known[left].passes and min(passing) < left < max(passing)
            if not (known[left].is_evidence and known[right].is_evidence) or (is_hole and self.confirm_holes):
                chosen += range(left + 1, right)
            elif right in self.changes and (known[left].passes or known[left] != known[right]):
                chosen.append(right - 1)
            elif known[left] != known[right]:
                chosen.append((left + right) // 2)
        return chosen

    def inferred(self, known: Mapping[int, Outcome]) -> dict[int, int]:
        """Give each release between two that ended alike the one whose outcome it is taken to share."""
        gaps = [(left, right) for left, right in self._gaps(known) if known[left] == known[right]]
        return {index: left for left, right in gaps if known[left].is_evidence for index in range(left + 1, right)}

    def _gaps(self, known: Mapping[int, Outcome]) -> list[tuple[int, int]]:
        run = ([index for index in stretch if index in known] for stretch in self.stretches)
        return [(left, right) for indices in run for left, right in itertools.pairwise(indices) if right - left > 1]
