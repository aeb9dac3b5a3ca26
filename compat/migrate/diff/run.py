"""Runs a command on the old release and on each new one, and examines a difference on two further runs."""

import difflib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...differential.locating import ModuleError, first_module, layer_errors
from ...differential.trace import CallKind, Event, Fact, printed_path
from ...matrix.downstream.command_runner import CommandRunner, RunResult
from ...matrix.downstream.installation import Installation
from ...matrix.downstream.job import Job
from ...matrix.environments.context import RunContext
from ...matrix.releases import Release
from ...matrix.states import State
from ..range.segments import shown_path
from . import causes, known
from .causes import Details
from .differences import Comparison, Difference, DifferenceKind, compare_run, unreached_limits
from .options import RecordOptions
from .recording import Recording, recording
from .revision import job_at
from .verdicts import Sameness, sameness

_LINES_AT_EACH_END = 1000


@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    old: Release
    new: Sequence[Release]
    record: RecordOptions = field(default_factory=RecordOptions)
    before: str | None = None
    legacy: bool = False
    plot: bool = False


@dataclass(kw_only=True)
class ReleaseDiff:
    result: RunResult
    verdict: Sameness
    reason: str = ""
    comparison: Comparison | None = None
    module: ModuleError | None = None
    layers: dict[str, float] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)
    changes: list[known.KnownChange] = field(default_factory=list)
    upstream_bugs: list[str] = field(default_factory=list)
    printed: list[tuple[str, str]] = field(default_factory=list)
    is_examined: bool = False  # Both sides gave their details, so finding no cause means something.


@dataclass
class DiffResults:
    old: RunResult | None = None
    diffs: list[ReleaseDiff] = field(default_factory=list)
    unreached: list[tuple[str, int, dict[str, int]]] = field(default_factory=list)


class _Side:
    def __init__(self, job: Job, release: Release, context: RunContext, **orders: object) -> None:
        self.release, self._runner, self._orders = release, CommandRunner(job, context), orders
        self._notify = context.notify

    def run(self, record: Recording, what: str, **focus: object) -> tuple[int | None, RunResult]:
        """The number is None if the command could not be started."""
        numbers = []

        def attempt(installation: Installation) -> RunResult:
            self._notify(f"{self.release}: {what}")
            number, result = record.run(self._runner, installation, **self._orders, **focus)
            numbers.append(number)
            return result

        result = self._runner.once(self.release, lambda: self._notify(f"{self.release}: installing"), attempt)
        return next(iter(numbers), None), result


def run_diff(job: Job, options: DiffOptions, context: RunContext, results: DiffResults) -> None:
    with recording(context, options.record) as record:
        old_job, working_tree = job, ""
        if options.before is not None:
            old_job, top = job_at(options.before, job, record.folder / "before", context.children)
            working_tree = str(top)
        old = _Side(
            old_job, options.old, context, is_old=True, other_revision=working_tree, has_other_code=bool(working_tree)
        )
        results.old = old.run(record, "recording")[1]
        if results.old.state is not State.PASS:
            return
        with record.opened() as trace:
            results.unreached = unreached_limits(trace)
        written_for = ".".join(str(options.old).split(".")[:2]) if str(options.old)[0].isdigit() else ""
        legacy = written_for if options.legacy else None
        for release in options.new:
            new = _Side(job, release, context, is_old=False, legacy=legacy, has_other_code=bool(working_tree))
            results.diffs.append(_diff(record, old, new, options, context))


def _diff(record: Recording, old: _Side, new: _Side, options: DiffOptions, context: RunContext) -> ReleaseDiff:
    number, result = new.run(record, "comparing")
    if number is None:
        return ReleaseDiff(result=result, verdict=Sameness.INCONCLUSIVE, reason=result.reason)
    with record.opened() as trace:
        comparison = compare_run(trace, number)
        worst = comparison.worst_id and trace.entry(comparison.worst_id)
    verdict, reason = sameness(result, comparison)
    diff = ReleaseDiff(result=result, verdict=verdict, reason=reason, comparison=comparison)
    if verdict is Sameness.DIFFERENT:
        _examine(diff, comparison.first, record, old, new, context)
    elif verdict is Sameness.SAME and options.plot and worst:
        _examine(diff, Difference(DifferenceKind.RESULT, worst, worst, comparison.worst_id), record, old, new, context)
    if diff.verdict is Sameness.SAME and not result.tests:
        diff.printed = _printed_differently(record, number)
    return diff


def _examine(
    diff: ReleaseDiff, first: Difference | None, record: Recording, old: _Side, new: _Side, context: RunContext
) -> None:
    entries = [first.old, first.new] if first else []
    focus = {"focus": [entry.fingerprint for entry in entries if entry], "focus_ids": [first and first.recorded_id]}
    again, result = old.run(record, "running again, to see that it agrees with itself", **focus)
    if diff.verdict is Sameness.DIFFERENT and (reason := _why_no_oracle(record, again, result, first)):
        diff.verdict, diff.reason = (
            Sameness.INCONCLUSIVE,
            f"the program does not agree with itself on {old.release}{reason}",
        )
        return
    if diff.comparison and diff.comparison.dtypes:
        diff.changes = known.dtype_change(old.release, new.release)
    if first is None or again is None:
        return
    number, _ = new.run(record, "examining the call", **focus | {"focus_ids": [first.recorded_id, first.paired_with]})
    with record.opened() as trace:
        before, after = (Details.among(trace.events(run or 0, Event.DETAILS)) for run in (again, number))
    diff.layers, names = layer_errors(after.modules), (str(old.release), str(new.release))
    if diff.verdict is Sameness.SAME:
        return
    if first.kind is DifferenceKind.RESULT:
        diff.module = first_module(after.modules, first.error)
    diff.is_examined = bool(before.facts and after.facts) and not first.entry.raised
    if first.kind is DifferenceKind.INPUTS and first.entry.step:
        diff.causes += [
            f"`generate` gets its inputs from your `{name}` at {shown_path(path)}:{line}."
            for name, path, line in after.overrides
        ]
    diff.causes += causes.one_sided_code(before, after, names[0]) + causes.one_sided_code(after, before, names[1])
    of_generate = first.entry.kind is CallKind.GENERATE or (
        first.entry.step > 0 and first.kind is not DifferenceKind.RESULT
    )
    diff.causes += causes.other_facts(before, after, names, of_generate=of_generate)
    diff.changes += known.silent_changes([before, after], old.release, new.release)
    if first.entry.step or any(fact == Fact.CACHE and tokens for fact, _, tokens in after.facts):
        diff.upstream_bugs = known.upstream_bugs(first.entry.model_type, (old.release, new.release), context.matrix)


def _why_no_oracle(record: Recording, number: int | None, result: RunResult, first: Difference | None) -> str:
    """A difference still counts if the program is repeatable up to there."""
    if number is None or result.state is not State.PASS:
        return f": the second time, {result.reason}"
    with record.opened() as trace:
        own = compare_run(trace, number).first
    if own is None or first is None or (own.recorded_id and first.recorded_id and own.recorded_id > first.recorded_id):
        return ""
    place = f"{shown_path(own.entry.path)}:{own.entry.line}"
    return f", from {place} on. Give each source of randomness a seed, and let each run start from the same files"


def _printed_differently(record: Recording, number: int) -> list[tuple[str, str]]:
    texts = []
    for run in (0, number):
        path = printed_path(record.text_folder, run)
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        texts.append([*lines[:_LINES_AT_EACH_END], *lines[_LINES_AT_EACH_END:][-_LINES_AT_EACH_END:]])
    old, new = texts
    changes = [step for step in difflib.SequenceMatcher(None, old, new).get_opcodes() if step[0] != "equal"]
    pairs = (pair for _, a, b, c, d in changes for pair in itertools.zip_longest(old[a:b], new[c:d], fillvalue=""))
    first = list(itertools.islice(pairs, 2))
    return first + list(pairs)[-1:]  # A final score comes last.
