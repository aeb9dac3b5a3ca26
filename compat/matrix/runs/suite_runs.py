"""Runs the suite on one release. A part that has run there with the same code is only judged again."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..environments.context import RunContext
from ..environments.environments import Environment
from ..environments.extensions import can_compile
from ..environments.installed import Installed
from ..environments.old_wheels import unpacked
from ..errors import SUCCESS, InputError, KvcompatError, SetupError
from ..record.parts import SuitePart
from ..record.results import Result
from ..record.source_bundle import runner_code
from ..record.staleness import Suite
from ..releases import Release
from ..system.files import digest
from .identity import verified_platform
from .outcomes import Outcomes, joined
from .supervisor import Supervisor
from .verdicts import feature_states, judge


@dataclass
class SuiteRuns:
    context: RunContext
    suite: Suite
    pytest_arguments: Sequence[str]
    workers: int

    def __post_init__(self) -> None:
        bundle, tool = (
            self.context.environments.bundle,
            (runner_code(), self.context.settings.device, can_compile(self.context.settings)),
        )
        self._keys = {
            part: digest(bundle.of_parts([part]).running_code, part.features, tool)
            for part in self.suite.expectations.parts
        }

    def run(
        self,
        release: Release,
        on_stage: Callable[[str], None],
        on_progress: Callable[[int, int], None],
        *,
        fresh: bool,
        without: Collection[str] = (),
    ) -> Result:
        plan, folder = self.context.environments.plan(release), self.context.store.folder("outcomes")
        parts = [part for part in self._keys if set(part.features).isdisjoint(without)]
        paths = {part: folder / f"{plan.name}-{self._keys[part]}.json" for part in parts}
        is_kept = not (self.pytest_arguments or self.context.settings.emulator)
        stored = {} if fresh or not is_kept else self._reusable(release, paths)
        needed = [part for part in parts if part not in stored]
        if stored and not needed:
            return replace(self.judge(release, joined([*stored.values()]), parts, plan.source.revision), reused=True)
        environment = self.context.environments.carry_out(plan, lambda: on_stage("installing"))
        try:
            self.context.environments.compile_extensions(environment, lambda: on_stage("compiling quanto"))
            outcomes = self.test(environment, needed, on_stage, on_progress)
        except SetupError:
            for path in paths.values():  # An earlier pass must not answer for a release that no longer runs.
                path.unlink(missing_ok=True)
            raise
        if is_kept:
            for part in needed:
                outcomes.without(self._features_outside([part])).save(paths[part])
        if any(found.platform != outcomes.platform for found in stored.values()):  # As after a change of GPU.
            return self.run(release, on_stage, on_progress, fresh=True, without=without)
        return self.judge(release, joined([*stored.values(), outcomes]), parts, environment.commit)

    def _reusable(self, release: Release, paths: dict[SuitePart, Path]) -> dict[SuitePart, Outcomes]:
        reusable = {}
        for part, path in paths.items():
            # A failure may come from the machine's load or memory, so it is always tried again.
            if (found := Outcomes.load(path)) and self.judge(release, found, [part], "").status == SUCCESS:
                reusable[part] = found
        return reusable if len({found.platform for found in reusable.values()}) == 1 else {}

    def _features_outside(self, parts: Collection[SuitePart]) -> dict[str, list[str]]:
        others = (part for part in self._keys if part not in parts)
        return {feature: part.test_files for part in others for feature in part.features}

    def test(
        self,
        environment: Environment | Installed,
        parts: Sequence[SuitePart],
        on_stage: Callable[[str], None],
        on_progress: Callable[[int, int], None],
    ) -> Outcomes:
        if without := self._features_outside(parts):
            # The tests get only the files in their keys, so one that reaches for more fails.
            environment = replace(
                environment, code=self.context.environments.bundle.of_parts(parts).install(self.context.store)
            )
        # `--here` installs nothing.
        wanted = [release for part in parts for release in part.old_releases if isinstance(environment, Environment)]
        old_releases = unpacked(wanted, self.context.store, self.context.environments.installer)
        on_stage("testing")
        folder = self.context.store.new_folder("runs", prefix=f"{environment.release}-")
        supervisor = Supervisor(
            environment,
            self.context,
            folder,
            self.workers,
            self.pytest_arguments,
            on_progress,
            without,
            {"old_releases": old_releases},
        )
        try:
            journal = supervisor.run()
            platform = verified_platform(journal, environment)
            if self.pytest_arguments and not journal.planned and not journal.uncollected:
                raise InputError("the pytest arguments select no test")
        except KvcompatError as error:
            error.log = str(supervisor.log)
            raise
        return Outcomes(journal, platform, str(supervisor.log))

    def judge(self, release: Release, outcomes: Outcomes, parts: Sequence[SuitePart], commit: str) -> Result:
        expectations, filtered = self.suite.expectations.of_parts(parts), bool(self.pytest_arguments)
        verdicts = judge(outcomes.journal, expectations, release, filtered=filtered)
        states = feature_states(verdicts, expectations, filtered=filtered)
        return Result(
            release,
            states,
            tuple(verdicts),
            outcomes.platform,
            self.suite.code,
            commit,
            filtered=filtered,
            log=outcomes.log,
        )
