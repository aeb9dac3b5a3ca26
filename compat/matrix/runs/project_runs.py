"""Runs a downstream project's own tests on one release, in place of the suite."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from ..downstream.command_runner import CommandRunner
from ..downstream.declarations import Declared
from ..downstream.lost_tests import describe_lost, lost_tests
from ..downstream.own_tests import WHOLE_COMMAND, as_result
from ..environments.environments import Environments
from ..record.config import PROJECT_FEATURE
from ..record.results import Result, Verdict
from ..releases import Release
from ..states import State


@dataclass
class ProjectRuns:
    runner: CommandRunner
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
        """A project has one feature, so no run is asked to do without some. `fresh` is for the whole run."""
        result = self.runner.confirm(self.runner.run(release, on_stage), on_stage)
        return as_result(result, self.environments.expected_platform, self.code, filtered=self.is_filtered)


def hold_back_lost_tests(
    results: Sequence[Result], declared: Declared | None, notify: Callable[[str], None]
) -> list[Result]:
    """Name the tests that a passing release lost. Outside of `declared`, that makes its result `absent`."""

    def tests(result: Result, state: State) -> set[str]:
        return {found.test for found in result.verdicts if found.state is state and found.test != WHOLE_COMMAND}

    passed_somewhere = {test for result in results for test in tests(result, State.PASS)}
    judged = []
    for result in results:
        lost = lost_tests(passed_somewhere, tests(result, State.PASS), tests(result, State.NOT_RUN))
        is_new = declared and isinstance(result.release, Version) and not declared.allows(result.release)
        is_lacking = lost and result.features.get(PROJECT_FEATURE) is State.PASS
        if is_lacking:
            notify(f"{result.release}: {describe_lost(lost)}" + ("; --allow-skips lets it pass" if is_new else ""))
        if is_lacking and is_new:
            verdict = Verdict(WHOLE_COMMAND, PROJECT_FEATURE, State.ABSENT, describe_lost(lost))
            judged.append(
                replace(result, features={PROJECT_FEATURE: State.ABSENT}, verdicts=(*result.verdicts, verdict))
            )
        else:
            judged.append(result)
    return judged
