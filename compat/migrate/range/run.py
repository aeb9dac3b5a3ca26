"""Runs a user's command on every release of a plan."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from ...matrix.downstream.job import Job
from ...matrix.downstream.trials import Trial, Trials
from ...matrix.environments.environments import Environments
from ...matrix.environments.launcher import Launcher
from ...matrix.record.config import Matrix
from ...matrix.releases import Release, in_order
from ...matrix.states import State
from ...matrix.system.processes import Cancelled, Children
from ...matrix.system.settings import Settings
from ...matrix.system.store import Store
from .plan import Plan
from .segments import FAILING, shown_state


class Listener(Protocol):
    def notice(self, message: str) -> None: ...
    def stage(self, release: Release, name: str) -> None: ...
    def tried(self, trial: Trial) -> None: ...


@dataclass
class RangeResults:
    trials: dict[Release, Trial] = field(default_factory=dict)
    baseline: set[str] = field(default_factory=set)  # The tests that pass on the plan's baseline.
    has_stand_in: bool = False  # Another shard has a release that the project can be installed with.
    signal: int = 0


def run_range(
    job: Job, plan: Plan, matrix: Matrix, settings: Settings, listener: Listener, *, fresh: bool
) -> RangeResults:
    results, children = RangeResults(), Children()
    store = Store(settings.cache_dir, children.check_cancelled)
    with (
        children.cancelled_by_signals(),
        store.in_use(),
        closing(Launcher(settings, children, len(plan.releases))) as launcher,
        suppress(Cancelled),
    ):
        environments = Environments(matrix, settings, store, children, listener.notice)
        trials, found = Trials(job, settings, store, children, environments, launcher, listener.notice), results.trials

        def attempt(release: Release) -> None:
            listener.stage(release, "preparing")
            found[release] = trials.run(release, partial(listener.stage, release))
            listener.tried(found[release])

        def confirm(release: Release) -> None:
            found[release] = trials.confirm(found[release], lambda stage: None)
            listener.notice(f"{release}: {shown_state(found[release].state)} (run again)")

        with trials.resumable(plan.releases, fresh=fresh):
            children.each(attempt, plan.releases, settings.jobs)
            while not children.signal and (doubtful := _to_confirm(plan, found)):
                children.each(confirm, doubtful, settings.jobs)
            if not children.signal and all(found[release].state is State.ABSENT for release in plan.decisive):
                tried = (trials.run(release, lambda stage: None) for release in plan.stand_ins)
                results.has_stand_in = any(trial.state is not State.ABSENT for trial in tried)
            tested = {release for release, trial in found.items() if trial.with_outcome("passed")}
            if plan.baseline and tested and tested.isdisjoint(plan.decisive):
                listener.notice(f"Running {plan.baseline}, which the declared range allows, to compare the tests")
                results.baseline = trials.run(plan.baseline, lambda stage: None).with_outcome("passed")
    results.signal = children.signal
    return results


def _to_confirm(plan: Plan, trials: Mapping[Release, Trial]) -> list[Release]:
    """List the failures that the range or the verdict rests on, and that have been seen only once."""
    others = [index for index, release in enumerate(plan.releases) if trials[release].state not in FAILING]
    # From just before the first release that does not fail, to just after the last.
    near = plan.releases[max(others[0] - 1, 0) : others[-1] + 2] if others else []
    return [release for release in in_order([*near, *plan.decisive]) if trials[release].needs_confirming]
