"""Turns a journal into a verdict for each test and a state for each feature."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..record.expectations import Expectations, UpstreamBug
from ..record.results import Verdict
from ..releases import Release
from ..states import State, worst_state
from .journal import Journal

ABSENT_PREFIX = "absent:"
LACKING_PREFIX = "lacking:"
_MISPLACED = "its feature marker names nothing in features.toml, or a feature of a part that does not list its file"

# A test whose first parameter is `stock` has a twin, the same steps through the shims.
_STOCK = re.compile(r"\[stock(?=[-\]])")


def judge(journal: Journal, expectations: Expectations, release: Release, *, filtered: bool) -> list[Verdict]:
    bugs, planned = expectations.bugs_of(release), journal.planned or {}
    verdicts = list(_collection_verdicts(journal))
    homes = {feature: part.test_files for part in expectations.parts for feature in part.features}
    for test, feature in planned.items():
        if feature is None or feature not in expectations.features:
            verdicts.append(Verdict(test, "", State.FAIL, _MISPLACED))
            continue
        # An edit to such a file would leave the feature's results looking current.
        if feature in homes and test.partition("::")[0] not in homes[feature]:
            verdicts.append(Verdict(test, feature, State.FAIL, _MISPLACED))
            continue
        recorded = [bug for bug in bugs if bug.feature == feature and bug.names(test)]
        verdicts.append(Verdict(test, feature, *_judge_test(journal.outcomes.get(test), recorded)))
    verdicts = _beside_their_twins(verdicts)
    if not filtered and not journal.uncollected:
        verdicts += [
            Verdict(bug.name, bug.feature, State.FAIL, "this known upstream bug matches no test")
            for bug in bugs
            if not any(feature == bug.feature and bug.names(test) for test, feature in planned.items())
        ]
    return verdicts


def _beside_their_twins(verdicts: list[Verdict]) -> list[Verdict]:
    """A bug of stock transformers is fixed only if the same steps passed through the shims."""
    by_test, judged = {(verdict.test, verdict.feature): verdict for verdict in verdicts}, []
    for verdict in verdicts:
        twin = by_test.get((_STOCK.sub("[shimmed", verdict.test), verdict.feature), verdict)
        if twin is not verdict and verdict.state is State.ABSENT:
            continue  # The shims may supply what stock transformers lacks.
        if twin is not verdict and verdict.state is State.UPSTREAM_BUG:
            state = {State.PASS: State.FIXED, State.ABSENT: State.ABSENT}.get(twin.state, State.UPSTREAM_BUG)
            verdict = replace(verdict, state=state)
        judged.append(verdict)
    return judged


def _collection_verdicts(journal: Journal) -> Iterator[Verdict]:
    for event in journal.uncollected:
        state = {"skipped": State.NOT_RUN, "crash": State.CRASH, "timeout": State.TIMEOUT}.get(event["outcome"])
        yield Verdict(event["path"], "", state or State.FAIL, f"its tests were not collected: {event['detail']}")


def _judge_test(
    event: dict[str, Any] | None, recorded: list[UpstreamBug]
) -> tuple[State, str] | tuple[State, str, str, bool]:
    if event is None:
        return State.NOT_RUN, "pytest stopped before this test"
    outcome, detail = event["outcome"], event["detail"]
    if outcome in ("crash", "timeout"):
        return State(outcome), detail
    if outcome == "skipped" and detail.startswith(LACKING_PREFIX):
        return State.NOT_RUN, detail, "", True
    if outcome == "skipped":
        return (State.ABSENT, detail) if detail.startswith(ABSENT_PREFIX) else (State.NOT_RUN, f"skipped: {detail}")
    if outcome == "passed":
        if recorded:
            return State.FAIL, f"it passed, but the bug {recorded[0].name} is recorded for this release"
        return State.PASS, ""
    # An error in a fixture is not the bug, whatever its message.
    for bug in recorded if outcome == "failed" else ():
        if bug.symptom.search(detail):
            return State.UPSTREAM_BUG, bug.reason, bug.name, False
    return State.FAIL, detail


def feature_states(verdicts: list[Verdict], expectations: Expectations, *, filtered: bool) -> dict[str, State]:
    seen: defaultdict[str, set[State]] = defaultdict(set)
    for verdict in verdicts:
        seen[verdict.feature].add(verdict.state)
    # A verdict without a feature could have belonged to any, so it counts against all.
    states = {name: seen[name] | seen[""] for name in expectations.features}
    for name in expectations.sampled:
        states[name] = states[name] - {State.ABSENT} or states[name]
    return {name: worst_state(found) for name, found in states.items() if found or not filtered}
