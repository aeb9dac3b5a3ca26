"""Runs a downstream project's own tests on one release, in place of the suite."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..downstream.own_tests import as_result
from ..downstream.trials import Trials
from ..environments.environments import Environments
from ..record.results import Result
from ..releases import Release


@dataclass
class ProjectRuns:
    trials: Trials
    environments: Environments
    code: str
    is_filtered: bool

    def run(
        self,
        release: Release,
        on_stage: Callable[[str], None],
        on_progress: Callable[[int, int], None],
        *,
        fresh: bool,
        without: Collection[str] = (),
    ) -> Result:
        """A project has one feature, so no run is asked to do without some."""
        trial = self.trials.run(release, on_stage, fresh=fresh)
        return as_result(trial, self.environments.expected_base, self.code, filtered=self.is_filtered)
