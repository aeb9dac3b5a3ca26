"""How each test ended, before it is judged. It is stored part by part."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..record.support import Platform
from ..system.files import write_atomically
from .journal import Journal

FORMAT = 1


@dataclass(frozen=True)
class Outcomes:
    journal: Journal
    platform: Platform
    log: str

    def without(self, files_by_feature: Mapping[str, Sequence[str]]) -> "Outcomes":
        """A test of no known feature, or in a file of another part, stays: it is a failure."""
        planned = {
            test: feature
            for test, feature in (self.journal.planned or {}).items()
            if test.partition("::")[0] not in files_by_feature.get(feature or "", ())
        }
        outcomes = {test: outcome for test, outcome in self.journal.outcomes.items() if test in planned}
        return replace(self, journal=replace(self.journal, planned=planned, outcomes=outcomes))

    def save(self, path: Path) -> None:
        events = {name: getattr(self.journal, name) for name in ("planned", "uncollected", "outcomes")}
        stored = {"format": FORMAT, "journal": events, "base": asdict(self.platform), "log": self.log}
        write_atomically(path, json.dumps(stored).encode())

    @classmethod
    def load(cls, path: Path) -> "Outcomes | None":
        try:
            stored = json.loads(path.read_bytes())
            found = cls(Journal(path, **stored["journal"]), Platform(**stored["base"]), stored["log"])
            return found if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    """The platform and the log are those of the last."""
    journal = Journal(parts[-1].journal.path)
    for part in parts:
        journal.planned = {**(journal.planned or {}), **(part.journal.planned or {})}
        journal.outcomes |= part.journal.outcomes
        journal.uncollected += part.journal.uncollected
    return replace(parts[-1], journal=journal)
