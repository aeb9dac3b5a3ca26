"""Runs the suite on the transformers that is installed. Nothing is reused, since anything there may have changed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ..environments.extensions import use_once
from ..environments.installed import Installed
from ..errors import InputError
from ..record.results import Result
from ..releases import Release
from .shards import Shard
from .suite_runs import SuiteRuns


@dataclass
class InstalledRuns:
    runs: SuiteRuns
    installed: Installed
    shard: Shard  # With one release, it is the parts of the suite that are dealt out.
    why_no_release: str

    def __post_init__(self) -> None:
        if self.shard.count > (parts := len(self.runs.suite.expectations.parts)):
            raise InputError(f"with --here, --shard deals out the suite's {parts} parts, so N is at most {parts}")

    def run(
        self,
        release: Release,
        on_stage: Callable[[str], None],
        on_progress: Callable[[int, int], None],
        *,
        fresh: bool,
        without: Collection[str] = (),
    ) -> Result:
        runs, parts = self.runs, self.shard.choose(self.runs.suite.expectations.parts)
        installed = replace(self.installed, code=runs.context.environments.bundle.install(runs.context.store))
        if not runs.pytest_arguments and any("quantized-quanto" in part.features for part in parts):
            variables, device = installed.variables(), runs.context.settings.device
            use_once(
                installed.interpreter, variables, device, runs.context.children, lambda: on_stage("compiling quanto")
            )
        outcomes = runs.test(installed, parts, on_stage, on_progress)
        result = runs.judge(release, outcomes, parts, "")
        return replace(result, unrecordable=self.why_no_release)
