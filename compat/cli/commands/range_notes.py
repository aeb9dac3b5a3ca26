"""Says what a measured range leaves open, and writes it if it can be shipped."""

from collections.abc import Sequence

from ...matrix.errors import HOLDS
from ...matrix.releases import Release, compact, minor_name, minor_of
from ...migrate.range.answers import Answer, final
from ..render.terminal import complain, notice
from .jobs import JobOptions
from .pinning import mention_lock, write_or_print


def names(releases: Sequence[Release], among: Sequence[Release]) -> str:
    return ", ".join(compact(releases, among))


def conclude(answer: Answer, options: JobOptions) -> None:
    if answer.signal:
        notice("Interrupted. The same command goes on from here.")
        return
    _note_installation(answer)
    _note_admitted_not_run(answer)
    _note_pin(answer, options)
    _note_failures(answer)
    if answer.question.write:
        _write(answer)


def _note_installation(answer: Answer) -> None:
    run = [trial.release for trial in answer.trials if trial.log]
    if answer.moved:
        notice("These had to leave their locked versions, for the release or for the shared torch:")
    for (name, locked, used), releases in answer.moved.items():
        notice(f"  {name} {locked} -> {used} on {names(releases, run)}")
    for (package, cap), outside in answer.conflicting_caps.items():
        notice(
            f"{package} requires transformers{cap}. kvcompat overrode that, "
            f"and an installer will not for {names(outside, answer.question.releases)}"
        )


def _note_admitted_not_run(answer: Answer) -> None:
    not_run, everything = answer.admitted_not_run, answer.published.versions
    ended = final(release for segment in answer.segments for release in segment.releases)
    newest = {minor_of(release): release for release in ended}
    inferred = [release for release in not_run if release in ended]
    earlier = [r for r in not_run if r not in ended and r < newest.get(minor_of(r), r)]
    if unchecked := [release for release in not_run if release not in (*inferred, *earlier)]:
        notice(f"Admitted, and not checked: {names(unchecked, everything)}")
    if inferred:
        notice(f"Admitted, and inferred (--exhaustive runs them): {names(inferred, answer.question.releases)}")
    if earlier:
        notice(f"Admitted earlier patches, not run (--all-patches runs them): {names(earlier, everything)}")


def _note_pin(answer: Answer, options: JobOptions) -> None:
    if answer.held_back:
        releases = names(answer.held_back, answer.question.releases)
        notice(f"The range is not widened over {releases}, where tests are lost; --allow-skips widens it")
    if answer.pin and answer.skipped_minors:
        asked = final(answer.question.releases)
        span = "..".join(minor_name(minor_of(release)) for release in (asked[0], asked[-1]))
        unlisted = [minor_name(minor_of(v)) for v in answer.skipped_minors if minor_of(v) not in answer.catalog.minors]
        # A span keeps to the list in matrix.toml, unless a minor outside of it is named too.
        command = options.range_line(span, *unlisted[:1], *(["--write"] if answer.question.write else []))
        minors = names(answer.skipped_minors, answer.published.last_patches)
        notice(f"The minors between never ran, so the range leaves them out: {minors}\nTo run them: {command}")


def _note_failures(answer: Answer) -> None:
    question = answer.question
    if answer.without_evidence:
        notice(f"No evidence either way on {names(answer.without_evidence, question.releases)}")
    if answer.fails_everywhere:
        complain("the command fails in the same way on every release, so transformers is not the likely cause")
        if any("No module named" in segment.reading.message for segment in answer.segments):
            notice("Name the missing package with --with, or its dependency group with --group")
    elif answer.admitted_failures:
        text = f"the declared range admits releases that fail: {names(answer.admitted_failures, question.releases)}"
        if question.check:
            complain(text)
        else:
            notice(f"Note: {text}")
    elif question.check and not answer.has_checked_the_declared:
        complain("no release that the declared range admits was checked")
    if answer.fails_on_deprecations:
        complain("the code uses what transformers has deprecated")


def _write(answer: Answer) -> None:
    declared = answer.question.declared
    if declared is None:
        return
    if answer.status != HOLDS or not answer.pin:
        notice(f"{declared.path} is left as it was")
        if answer.without_evidence and answer.pin:
            notice("To exclude the releases without evidence, name the others: kvcompat range VERSIONS --write")
    elif write_or_print(declared.reread(), answer.pin):
        if declared.equals(answer.pin):
            notice(f"{declared.path} is up to date")
        else:
            notice(f"Updated {declared.path}")
            mention_lock(answer.question.job.root or declared.source.absolute().parent)
