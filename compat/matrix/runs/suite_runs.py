"""Runs the suite on one release. A part that has run there with the same code is only judged again."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..environments.environments import Environment, Environments
from ..environments.extensions import can_compile
from ..environments.installed import Installed
from ..environments.launcher import Launcher
from ..environments.old_wheels import unpacked
from ..errors import HOLDS, InputError, KvcompatError, SetupError
from ..record.parts import SuitePart
from ..record.results import Result
from ..record.snapshot import judging_code
from ..record.staleness import Evidence
from ..releases import Release
from ..system.files import digest
from ..system.processes import Children
from ..system.settings import Settings
from ..system.store import Store
from .identity import verified_base
from .outcomes import FORMAT as FORMAT
from .outcomes import Outcomes, joined
from .supervisor import Supervisor
from .verdicts import feature_states, judge


@dataclass
class SuiteRuns:
    settings: Settings
    store: Store
    children: Children
    environments: Environments
    launcher: Launcher
    evidence: Evidence
    pytest_arguments: Sequence[str]
    workers: int

    def __post_init__(self) -> None:
        snapshot, tool = self.environments.snapshot, (judging_code(), self.settings.device, can_compile(self.settings))
        self._keys = {
            part: digest(snapshot.of_parts([part]).running_code, part.features, tool)
            for part in self.evidence.expectations.parts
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
        plan, folder = self.environments.plan(release), self.store.folder("outcomes")
        parts = [part for part in self._keys if set(part.features).isdisjoint(without)]
        paths = {part: folder / f"{plan.name}-{self._keys[part]}.json" for part in parts}
        is_kept = not (self.pytest_arguments or self.settings.emulator)
        stored = {} if fresh or not is_kept else self._reusable(release, paths)
        needed = [part for part in parts if part not in stored]
        if stored and not needed:
            return replace(self.judge(release, joined([*stored.values()]), parts, plan.source.revision), reused=True)
        environment = self.environments.carry_out(plan, lambda: on_stage("installing"))
        try:
            self.environments.compile_extensions(environment, lambda: on_stage("compiling quanto"))
            outcomes = self.test(environment, needed, on_stage, on_progress)
        except SetupError:
            for path in paths.values():  # An earlier pass must not answer for a release that no longer runs.
                path.unlink(missing_ok=True)
            raise
        if is_kept:
            for part in needed:
                outcomes.without(self._features_outside([part])).save(paths[part])
        if any(found.base != outcomes.base for found in stored.values()):  # As after a change of GPU.
            return self.run(release, on_stage, on_progress, fresh=True, without=without)
        return self.judge(release, joined([*stored.values(), outcomes]), parts, environment.commit)

    def _reusable(self, release: Release, paths: dict[SuitePart, Path]) -> dict[SuitePart, Outcomes]:
        reusable = {}
        for part, path in paths.items():
            # A failure may come from the machine's load or memory, so it is always tried again.
            if (found := Outcomes.load(path)) and self.judge(release, found, [part], "").status == HOLDS:
                reusable[part] = found
        return reusable if len({found.base for found in reusable.values()}) == 1 else {}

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
            environment = replace(environment, code=self.environments.snapshot.of_parts(parts).install(self.store))
        # `--here` installs nothing.
        wanted = [release for part in parts for release in part.old_releases if isinstance(environment, Environment)]
        old_releases = unpacked(wanted, self.store, self.environments.installer)
        on_stage("testing")
        folder = self.store.new_folder("runs", prefix=f"{environment.release}-")
        supervisor = Supervisor(
            environment,
            self.settings,
            self.children,
            self.launcher,
            folder,
            self.workers,
            self.pytest_arguments,
            on_progress,
            without,
            {"old_releases": old_releases},
        )
        try:
            journal = supervisor.run()
            base = verified_base(journal, environment)
            if self.pytest_arguments and not journal.planned and not journal.uncollected:
                raise InputError("the pytest arguments select no test")
        except KvcompatError as error:
            error.log = str(supervisor.log)
            raise
        return Outcomes(journal, base, str(supervisor.log))

    def judge(self, release: Release, outcomes: Outcomes, parts: Sequence[SuitePart], commit: str) -> Result:
        expectations, filtered = self.evidence.expectations.of_parts(parts), bool(self.pytest_arguments)
        verdicts = judge(outcomes.journal, expectations, release, filtered=filtered)
        states = feature_states(verdicts, expectations, filtered=filtered)
        return Result(
            release,
            states,
            tuple(verdicts),
            outcomes.base,
            self.evidence.code,
            commit,
            filtered=filtered,
            log=outcomes.log,
        )
