"""Runs the checks of `kvcompat models` on many releases side by side."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ..environments.context import RunContext, run_context
from ..environments.environments import Environment
from ..errors import INCOMPATIBLE, NO_ENVIRONMENT, InputError, KvcompatError, SetupError, worst_status
from ..record.config import Matrix, Packages, bundled_matrix
from ..record.model_history import Change
from ..record.models import ANY_OTHER, NO_SUCH_MODEL, Cause, CheckResult, ModelTable, Origin, Row, uniform_row
from ..record.models_file import known_table, load_table, save_table
from ..record.source_bundle import models_code, runner_code
from ..releases import Release, Span, in_order
from ..states import State
from ..system.files import digest
from ..system.settings import Settings
from .identity import verified_platform
from .ignored_settings import SettingsUse, saved_by, why_another_model
from .journal import Journal
from .model_comparisons import Comparer, Fault, faults_of
from .model_fetching import Fetcher
from .model_sources import ModelSource, find_source
from .model_tasks import ModelSupervisor, portable
from .runner import MAX_WORKERS


class ModelListener(Protocol):
    def notice(self, message: str) -> None: ...
    def stage(self, release: Release, name: str) -> None: ...
    def progress(self, release: Release, done: int, total: int) -> None: ...
    def ended(self, release: Release, summary: str, *, is_well: bool, error: str = "", log: str = "") -> None: ...


@dataclass(frozen=True)
class ModelRequest:
    releases: Sequence[Release]
    models: Sequence[str] = ()  # Empty for every architecture.
    trust_remote_code: bool = False
    fresh: bool = False
    against: Release | None = None  # The release whose results count as right.
    legacy: bool = False
    is_a_shard: bool = False  # `merge` compares its releases with those of the other shards.
    with_scripts: bool = False


@dataclass
class ModelRun:
    table: ModelTable = field(default_factory=ModelTable)
    sources: Sequence[ModelSource] = ()
    errors: dict[Release, str] = field(default_factory=dict)  # The releases that gave no result.
    changes: Sequence[Change] = ()
    scripts: dict[Change | Fault, str] = field(default_factory=dict)
    signal: int = 0
    is_a_shard: bool = False

    @property
    def status(self) -> int:
        rows = (row for by_origin in self.table.rows.values() for row in by_origin.values())
        statuses = [NO_ENVIRONMENT] * len(self.errors) + [INCOMPATIBLE for row in rows if has_failure(row)]
        statuses += [NO_ENVIRONMENT] * len(self.unchecked)
        return 128 + self.signal if self.signal else worst_status(statuses)

    @property
    def unchecked(self) -> list[str]:
        """List the named models on which no check ran. In a run of every architecture, that is all or none."""

        def states(model: str) -> set[State]:
            return {result.stock for row in self.table.rows[model].values() for result in row.values()}

        idle = {State.NOT_RUN, State.ABSENT}
        # One shard may have only releases that lack a model. `merge` sees them all.
        models = [name for name in self.table.models if not (self.is_a_shard and states(name) == {State.ABSENT})]
        unchecked = [name for name in models if states(name) <= idle]
        return unchecked if unchecked == models else [name for name in unchecked if name in self.table.named]


def has_failure(row: Row) -> bool:
    """A bug of stock transformers is a finding. A crash, a hang or a wrong shim is a failure."""
    return any(result.shimmed.status == INCOMPATIBLE for result in row.values())


def matrix_for_models(matrix: Matrix, more: Sequence[str] = ()) -> Matrix:
    """A project's packages are for its own tests, so it gets the quantization backends of kvcompat's matrix."""
    usual = (bundled_matrix() if matrix.project else matrix).packages
    added = [Packages((Span.parse("4.0.."),), tuple(more))] if more else []
    return replace(matrix, packages=(*usual, *added))


def run_models(matrix: Matrix, settings: Settings, request: ModelRequest, listener: ModelListener) -> ModelRun:
    for name in request.models:  # Now, so that a bad one costs no installation.
        find_source(name)
    run = ModelRun(is_a_shard=request.is_a_shard)
    with run_context(matrix, settings, listener.notice, len(request.releases)) as context:
        _ModelRunner(context, request, listener, run).run()
        comparer = Comparer(context, listener.notice, run.sources, request.trust_remote_code)
        if request.against is None and not request.is_a_shard:
            run.changes = comparer.compare(run.table, known_table(matrix))
        if request.with_scripts:
            run.scripts = comparer.scripts([*run.changes, *faults_of(run.table)])
    run.signal = context.signal
    return run


class _ModelRunner:
    def __init__(self, context: RunContext, request: ModelRequest, listener: ModelListener, run: ModelRun) -> None:
        self._context, self._request, self._listener, self._run = context, request, listener, run
        self._settings, self._store, self._environments = context.settings, context.store, context.environments
        self._code, self._tool = models_code(), digest(runner_code(), context.settings.device)
        self._lock = threading.Lock()
        self._records: dict[str, str] = {}
        self._uses: dict[str, dict[Release, SettingsUse]] = {}

    def run(self) -> None:
        releases = self._request.releases
        fetcher = Fetcher(self._context, releases[-1])
        found = (fetcher.source(name, with_code=self._request.trust_remote_code) for name in self._request.models)
        self._run.sources = list({source.name: source for source in found}.values())
        if self._request.against is not None:
            self._record(self._request.against)
        self._context.children.each(self._run_release, releases, self._settings.jobs)
        if self._uses:
            self._rule_out_other_models()

    def _rule_out_other_models(self) -> None:
        """A release that ignores a setting passes every check, but not with the user's model."""
        sources = [source for source in self._run.sources if source.name in self._uses]
        writers, newest = {saved_by(source) for source in sources}, bundled_matrix().catalog.versions[-1]

        def measure(release: Release) -> None:
            try:
                environment = self._environments.prepare(
                    release, lambda: self._listener.notice(f"{release}: installing")
                )
                folder = self._store.new_folder("runs", prefix=f"{release}-settings-")
                for journal in self._supervise(environment, folder, (), settings_only=True):
                    verified_platform(journal, environment)
                    self._note_uses(release, {name: found.get("settings") for name, found in journal.outcomes.items()})
            except SetupError as error:
                if release in writers:
                    raise SetupError(
                        f"{release} must show which settings of the configuration count: {error}"
                    ) from error
                self._listener.notice(f"The settings are not compared with {release}: {error}")

        others = in_order({newest, *filter(None, writers)}.difference(self._request.releases))
        try:
            self._context.children.each(measure, others, self._settings.jobs)
        finally:
            for name, uses in self._uses.items():
                for origin in list(self._run.table.rows.get(name, ())):
                    if origin.release in uses and (reason := why_another_model(origin.release, uses)):
                        self._run.table.rows[name][origin] = uniform_row(State.UPSTREAM_BUG, reason)

    def _note_uses(self, release: Release, found: Mapping[str, SettingsUse | None]) -> None:
        with self._lock:
            for name, use in found.items():
                if use:
                    uses = {**self._uses.get(name, {}), release: use}
                    self._uses[name] = {other: uses[other] for other in in_order(uses)}

    def _record(self, release: Release) -> None:
        """Have that release save each model's checkpoint and logits, for the others to load."""
        folder = self._store.new_folder("runs", prefix=f"{release}-records-")
        self._records = {source.name: str(folder / str(index)) for index, source in enumerate(self._run.sources)}
        environment = self._environments.prepare(release, lambda: self._listener.notice(f"{release}: installing"))
        (logs := folder / "logs").mkdir()
        problems = []
        for journal in self._supervise(environment, logs, (), is_recording=True):
            verified_platform(journal, environment)
            failed = {name: found["detail"] for name, found in journal.outcomes.items() if found["outcome"] != "passed"}
            problems += [f"{release} gives nothing to compare {name} with: {why}" for name, why in failed.items()]
        if len(problems) == len(self._records):
            raise InputError(f"{portable(problems[0])}; log: {logs}")
        for problem in problems:
            self._listener.notice(portable(problem))

    def _run_release(self, release: Release) -> None:
        try:
            self._listener.stage(release, "preparing")
            table, reused, log = self._measure(release)
        except (KvcompatError, OSError) as error:
            self._run.errors[release] = str(error)
            self._listener.ended(release, "no result", is_well=False, error=str(error), log=getattr(error, "log", ""))
            return
        rows = [row for model in table.models for row in table.rows[model].values()]
        with self._lock:
            self._run.table.update(table)
        failures = sum(map(has_failure, rows))
        summary = f"{len(rows)} model{'' if len(rows) == 1 else 's'}" + (f", {reused} reused" if reused else "")
        self._listener.ended(
            release, summary + (f", {failures} failed; log: {log}" if failures else ""), is_well=not failures
        )

    def _measure(self, release: Release) -> tuple[ModelTable, int, str]:
        """Return the release's rows, how many of them were reused, and the folder of its logs."""
        plan, trust = self._environments.plan(release), self._request.trust_remote_code
        keys = [source.name for source in self._run.sources]
        path = self._store.folder("outcomes") / f"{plan.name}-models-{digest(self._code, self._tool, keys)}.json"
        table = self._reusable(path)
        reused = table.models
        # A failure may come from the machine's load or memory, so it is always tried again.
        if reused and not any(has_failure(row) for rows in table.rows.values() for row in rows.values()):
            return table, len(reused), ""
        reused = [name for name in reused if not any(map(has_failure, table.rows[name].values()))]
        environment = self._environments.carry_out(plan, lambda: self._listener.stage(release, "installing"))
        self._listener.stage(release, "checking")
        folder = self._store.new_folder("runs", prefix=f"{release}-models-")
        try:
            journals = self._supervise(environment, folder, reused)
            origin = Origin(release, [verified_platform(journal, environment) for journal in journals][-1], self._code)
        except KvcompatError as error:
            if self._keeps_results:
                path.unlink(missing_ok=True)
            error.log = str(folder)
            raise
        for journal in journals:
            if journal.planned is None or journal.remaining:
                raise SetupError(f"the check of models stopped early; see {folder}")
            for name, outcome in journal.outcomes.items():
                fingerprints = {variant: tuple(found) for variant, found in outcome.get("fingerprints", {}).items()}
                table.add(name, origin, _row(outcome), fingerprints)
            self._note_uses(release, {name: found.get("settings") for name, found in journal.outcomes.items()})
        if keys:
            table.named = set(table.rows)
            table.configs = {found.name: found.content(trust=trust) for found in self._run.sources if found.folder}
        else:
            table.add(ANY_OTHER, origin, NO_SUCH_MODEL)
        if self._keeps_results:
            save_table(table, path)
        return table, len(reused), str(folder)

    @property
    def _keeps_results(self) -> bool:
        """Only for transformers' own types are all the inputs known."""
        are_types = all(source.is_a_type for source in self._run.sources)
        return are_types and not self._settings.emulator and self._request.against is None

    def _reusable(self, path: Path) -> ModelTable:
        try:
            return ModelTable() if self._request.fresh or not self._keeps_results else load_table(path)
        except InputError:
            return ModelTable()

    def _supervise(
        self,
        environment: Environment,
        folder: Path,
        reused: Sequence[str],
        *,
        is_recording: bool = False,
        settings_only: bool = False,
    ) -> list[Journal]:
        sources, release = self._run.sources, environment.release
        # Releases side by side come first, and spare cores share the models of one.
        spare = min(self._settings.jobs // len(self._request.releases), MAX_WORKERS, len(sources) or MAX_WORKERS)
        counts = [(0, 0)] * max(spare, 1)

        def work(worker: int) -> Journal:
            def on_progress(done: int, total: int) -> None:
                counts[worker] = done, total
                if not (is_recording or settings_only):
                    self._listener.progress(release, *map(sum, zip(*counts, strict=True)))

            orders = {
                "models": {source.name: source.folder and str(source.folder) for source in sources},
                "trust": self._request.trust_remote_code,
                "reused": reused,
                "worker": worker,
                "workers": len(counts),
            }
            module = "kvcompat.architectures"
            if self._records:
                orders |= {"records": self._records, "is_recording": is_recording, "legacy": self._request.legacy}
                module += ".against"
            elif sources:
                orders["settings_only"] = settings_only
                module += ".custom"
            (own := folder / str(worker)).mkdir()
            return ModelSupervisor(
                environment, self._context, own, 1, (), on_progress, more_orders=orders, module=module
            ).run()

        with ThreadPoolExecutor(len(counts)) as pool:
            return list(pool.map(work, range(len(counts))))


def _row(outcome: dict[str, Any]) -> Row:
    if outcome["outcome"] == "passed":
        return {check: CheckResult.parse(list(map(portable, found))) for check, found in outcome["results"].items()}
    if (state := State(outcome["outcome"])) is State.ABSENT:
        return NO_SUCH_MODEL
    return uniform_row(state, portable(outcome["detail"]), Cause(outcome.get("cause", "")))
