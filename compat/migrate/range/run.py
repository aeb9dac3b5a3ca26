"""Runs a user's command on every release of a plan."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from ...matrix.downstream.command_runner import CommandRunner, RunResult
from ...matrix.environments.context import RunContext, run_context
from ...matrix.record.config import Matrix
from ...matrix.releases import Release, in_order
from ...matrix.states import State
from ...matrix.system.settings import Settings
from .plan import RangePlan
from .segments import FAILING, shown_state


class RangeListener(Protocol):
    def notice(self, message: str) -> None: ...
    def stage(self, release: Release, name: str) -> None: ...
    def tried(self, result: RunResult) -> None: ...


@dataclass
class RangeResults:
    runs: dict[Release, RunResult] = field(default_factory=dict)
    baseline: set[str] = field(default_factory=set)  # The tests that pass on the plan's baseline.
    has_stand_in: bool = False  # Another shard has a release that the project can be installed with.
    signal: int = 0


def run_range(
    runner_for: Callable[[RunContext], AbstractContextManager[CommandRunner]],
    plan: RangePlan,
    matrix: Matrix,
    settings: Settings,
    listener: RangeListener,
    *,
    fresh: bool,
) -> RangeResults:
    results = RangeResults()
    with run_context(matrix, settings, listener.notice, len(plan.releases)) as context, runner_for(context) as runner:
        children, found = context.children, results.runs

        def attempt(release: Release) -> None:
            listener.stage(release, "preparing")
            found[release] = runner.run(release, partial(listener.stage, release))
            listener.tried(found[release])

        def confirm(release: Release) -> None:
            found[release] = runner.confirm(found[release], lambda stage: None)
            listener.notice(f"{release}: {shown_state(found[release].state)} (run again)")

        with runner.resumable(plan.releases, fresh=fresh):
            children.each(attempt, plan.releases, settings.jobs)
            while not children.signal and (unconfirmed := _to_confirm(plan, found)):
                children.each(confirm, unconfirmed, settings.jobs)
            if not children.signal and all(found[release].state is State.ABSENT for release in plan.decisive):
                tried = (runner.run(release, lambda stage: None) for release in plan.stand_ins)
                results.has_stand_in = any(result.state is not State.ABSENT for result in tried)
            tested = {release for release, result in found.items() if result.with_outcome("passed")}
            if plan.baseline and tested and tested.isdisjoint(plan.decisive):
                listener.notice(f"Running {plan.baseline}, which the declared range allows, to compare the tests")
                results.baseline = runner.run(plan.baseline, lambda stage: None).with_outcome("passed")
    results.signal = context.signal
    return results


def _to_confirm(plan: RangePlan, runs: Mapping[Release, RunResult]) -> list[Release]:
    """List the failures that the range or the verdict rests on, and that have been seen only once."""
    others = [index for index, release in enumerate(plan.releases) if runs[release].state not in FAILING]
    # From just before the first release that does not fail, to just after the last.
    near = plan.releases[max(others[0] - 1, 0) : others[-1] + 2] if others else []
    return [release for release in in_order([*near, *plan.decisive]) if runs[release].needs_confirming]
