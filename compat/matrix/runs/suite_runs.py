"""Runs the suite on one release, or judges again what an earlier run of the same tests there recorded."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..environments.environments import Environment, Environments
from ..environments.extensions import has_compiler
from ..environments.launcher import Launcher
from ..errors import HOLDS, InputError, KvcompatError, SetupError
from ..record.results import Result
from ..record.snapshot import judging_code
from ..record.support import Base
from ..releases import Release
from ..system.files import digest, write_atomically
from ..system.processes import Children
from ..system.settings import Settings
from ..system.store import Store
from .evidence import Evidence
from .identity import verified_base
from .journal import Journal
from .supervisor import Supervisor
from .verdicts import feature_states, judge

FORMAT = 1


@dataclass(frozen=True)
class _Outcomes:
    journal: Journal
    base: Base
    log: str

    def save(self, path: Path) -> None:
        events = {name: getattr(self.journal, name) for name in ("planned", "uncollected", "outcomes")}
        stored = {"format": FORMAT, "journal": events, "base": asdict(self.base), "log": self.log}
        write_atomically(path, json.dumps(stored).encode())

    @classmethod
    def load(cls, path: Path) -> "_Outcomes | None":
        try:
            stored = json.loads(path.read_bytes())
            found = cls(Journal(path, **stored["journal"]), Base(**stored["base"]), stored["log"])
            return found if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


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
        self._key = digest(
            self.environments.snapshot.running_code, judging_code(), self.settings.device, has_compiler()
        )

    def run(
        self, release: Release, on_stage: Callable[[str], None], on_progress: Callable[[int, int], None], *, fresh: bool
    ) -> Result:
        plan, is_filtered = self.environments.plan(release), bool(self.pytest_arguments)
        path = self.store.folder("outcomes") / f"{plan.name}-{self._key}.json"
        if stored := None if fresh or is_filtered else _Outcomes.load(path):
            result = self._judge(release, stored, plan.source.revision)
            # A failure may come from the machine's load or memory, so it is always tried again.
            if result.status == HOLDS:
                return replace(result, reused=True)
        environment = self.environments.carry_out(plan, lambda: on_stage("installing"))
        try:
            outcomes = self._test(environment, on_stage, on_progress)
        except SetupError:
            path.unlink(missing_ok=True)  # An earlier pass must not answer for a release that no longer runs.
            raise
        if not is_filtered:
            outcomes.save(path)
        return self._judge(release, outcomes, environment.commit)

    def _test(
        self, environment: Environment, on_stage: Callable[[str], None], on_progress: Callable[[int, int], None]
    ) -> _Outcomes:
        if self.settings.device == "cuda" and "flash-attn" not in environment.torch.versions:
            raise SetupError(
                f"--device cuda needs CUDA and flash-attn, and {environment.torch.interpreter.executable} has no "
                "flash-attn; name an interpreter that has both with --torch-from"
            )
        self.environments.compile_extensions(environment, lambda: on_stage("compiling quanto"))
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
        )
        try:
            journal = supervisor.run()
            base = verified_base(journal, environment)
            if self.pytest_arguments and not journal.planned and not journal.uncollected:
                raise InputError("the pytest arguments select no test")
        except KvcompatError as error:
            error.log = str(supervisor.log)
            raise
        return _Outcomes(journal, base, str(supervisor.log))

    def _judge(self, release: Release, outcomes: _Outcomes, commit: str) -> Result:
        expectations, filtered = self.evidence.expectations, bool(self.pytest_arguments)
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
