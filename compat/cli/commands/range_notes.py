"""Says what a measured range leaves open, and writes it if it can be shipped."""

from collections.abc import Collection

from ...matrix.errors import SUCCESS
from ...matrix.releases import Release, compact, in_order, minor_name, minor_of
from ...migrate.range.plan import RangeMode, final
from ...migrate.range.summary import RangeReport
from ..render.terminal import complain, notice
from .jobs import JobOptions
from .pinning import mention_lock, write_or_print


def names(releases: Collection[Release], report: RangeReport) -> str:
    """Name them so that no span seems to cover a release that is not among them."""
    return ", ".join(compact(releases, in_order([*report.plan.published.everything.versions, *releases])))


def conclude(report: RangeReport, options: JobOptions) -> None:
    if report.results.signal:
        notice("Interrupted. The same command goes on from here.")
        return
    _note_installation(report)
    _note_what_did_not_run(report, options)
    _note_failures(report)
    unchecked = [
        run.release for run in report.runs if run.release in report.passes and run.uses_models and not run.tests
    ]
    if unchecked and options.same_as is None:
        notice("The command ran no test, so the numbers that its models compute were not compared.")
        notice(f"To compare them, add --same-as with a release that you trust, such as: --same-as {unchecked[0]}")
    if report.options.mode is RangeMode.WRITE:
        _write(report)


def _note_installation(report: RangeReport) -> None:
    run = [result.release for result in report.runs if result.log]
    if report.moved:
        notice("These had to leave their locked versions, for the release or for the shared torch:")
    for (name, locked, used), releases in report.moved.items():
        notice(f"  {name} {locked} -> {used} on {', '.join(compact(releases, run))}")
    for (package, cap), outside in report.conflicting_caps.items():
        notice(
            f"{package} requires transformers{cap}. kvcompat overrode that, "
            f"and an installer will not for {names(outside, report)}"
        )


def _note_what_did_not_run(report: RangeReport, options: JobOptions) -> None:
    mode = report.options.mode
    if report.left_out:
        count, releases = len(report.left_out), names(report.left_out, report)
        notice(f"Releases that the declared range allows and that were left out: {count} ({releases})")
    if report.held_back:
        releases = names(report.held_back, report)
        notice(f"The range is not widened over {releases}, where tests are lost; --allow-skips widens it")
    if report.pin and report.gaps and mode is not RangeMode.CHECK:
        asked = final(report.plan.releases)
        span = "..".join(dict.fromkeys(minor_name(minor_of(release)) for release in (asked[0], asked[-1])))
        command = options.range_line(span, "--write" if mode is RangeMode.WRITE else "--all-patches")
        notice(f"Releases that the measured range excludes only because they did not run: {len(report.gaps)}")
        notice(f"To run them: {command}")
    if report.unseen:
        complain("without the package index there is no telling which releases the range allows")


def _note_failures(report: RangeReport) -> None:
    is_check, messages = report.options.mode is RangeMode.CHECK, [found.diagnosis.message for found in report.segments]
    if report.inconclusive:
        notice(f"No conclusive result on {names(report.inconclusive, report)}")
    if report.fails_everywhere:
        complain("the command fails in the same way on every release, so transformers is not the likely cause")
    if any("No module named 'kvcompat'" in message for message in messages):
        notice("The project imports kvcompat and does not declare it. Add it to the project's dependencies.")
    elif report.fails_everywhere and any("No module named" in message for message in messages):
        notice("Name the missing package with --with, or its dependency group with --group")
    if allowed := report.options.allowed(report.failures):
        text = f"the declared range allows releases that fail: {names(allowed, report)}"
        if is_check:
            complain(text)
        else:
            notice(f"Note: {text}")
    if is_check and (named := report.plan.decisive.intersection(report.failures).difference(allowed)):
        complain(f"the command fails on {names(named, report)}")
    if is_check and not report.has_checked_something:
        complain("no release that the declared range allows was checked")
    if report.fails_on_deprecations:
        complain("the code uses what transformers has deprecated")


def _write(report: RangeReport) -> None:
    declared = report.options.declared
    if declared is None:
        return
    if report.status != SUCCESS or not report.pin:
        notice(f"{declared.path} is left as it was")
        if report.inconclusive and report.pin:
            notice("To exclude the releases without a result, name the others: kvcompat range VERSIONS --write")
    elif write_or_print(declared.reread(), report.pin):
        if declared.equals(report.pin):
            notice(f"{declared.path} is up to date")
        else:
            notice(f"Updated {declared.path}")
            mention_lock(declared.source.absolute().parent)
