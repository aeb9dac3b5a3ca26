"""For `range --same-as`: a release passes only if the command computes there what it computes on another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ...matrix.downstream.command_runner import CommandRunner, RunResult
from ...matrix.downstream.installation import Installation
from ...matrix.downstream.job import Job
from ...matrix.environments.context import RunContext
from ...matrix.errors import InputError, SetupError
from ...matrix.releases import Release
from ...matrix.states import State
from ...matrix.system.files import digest
from ..range.segments import FAILING, diagnose
from .differences import compare_run, unreached_limits
from .options import RecordOptions
from .recording import Recording, recording
from .verdicts import Sameness, sameness
from .words import describe_difference, describe_dtypes, describe_unreached, place_of


class SameAsRunner(CommandRunner):
    def __init__(self, job: Job, context: RunContext, record: Recording, old: Release) -> None:
        super().__init__(job, context)
        self._record, self._old, self._plain = record, old, CommandRunner(job, context)
        self.purpose = ["same as", str(old), record.options]
        context.notify(f"{old}: recording")
        first = self._plain.once(
            old,
            partial(context.notify, f"{old}: installing"),
            lambda installation: record.run(self._plain, installation, is_old=True)[1],
        )
        if first.state is not State.PASS:
            problem = f"--same-as {old}: the command must pass there. {diagnose(first).message}"
            raise (InputError if first.state in FAILING else SetupError)(f"{problem}\nLog: {first.log}")
        with record.opened() as trace:
            for unreached in unreached_limits(trace):
                context.notify(describe_unreached(*unreached))
        self._errors: dict[Release, str] = {}
        self._notes: set[str] = set()

    def attempt(self, installation: Installation, more_variables: Mapping[str, str] | None = None) -> RunResult:
        number, result = self._record.run(self._plain, installation, is_old=False)
        if result.state is not State.PASS:
            return result
        with self._record.opened() as trace:
            comparison = compare_run(trace, number)
            errors = digest(
                sorted({(found.entry.fingerprint, f"{found.error:.2g}") for found in trace.mismatches(number)})
            )
        for note in set(comparison.notes) - self._notes:
            self._notes.add(note)
            self._notify(f"Note: {note}")
        # A failure is run twice, and a true difference is the same both times.
        if self._errors.setdefault(result.release, errors) != errors:
            return replace(result, state=State.NOT_RUN, reason="the program does not agree with itself")
        verdict, reason = sameness(result, comparison)
        names = str(self._old), "this release"
        if verdict is Sameness.INCONCLUSIVE:
            return replace(result, state=State.NOT_RUN, reason=reason)
        if first := comparison.first:
            reason = f"{place_of(first.entry)}: {describe_difference(first, *names)}"
        elif comparison.dtypes:
            reason = describe_dtypes(comparison.dtypes[0], *names)
        return replace(result, state=State.FAIL, reason=reason, output="", differs=True) if reason else result


@contextmanager
def runner_for(job: Job, old: Release | None, options: RecordOptions, context: RunContext) -> Iterator[CommandRunner]:
    if old is None:
        yield CommandRunner(job, context)
        return
    with recording(context, options) as record:
        yield SameAsRunner(job, context, record, old)
