"""The last line of a run: whether all is well, and which extras allow the releases."""

from collections.abc import Sequence

from ...matrix.errors import INCOMPATIBLE, SUCCESS
from ...matrix.record.config import DEPENDENCIES, Matrix
from ...matrix.record.pins import is_allowed
from ...matrix.record.results import measurements
from ...matrix.record.support import merge
from ...matrix.releases import Release, compact, in_order
from ...matrix.runs.runner import Request, Run


def last_line(run: Run, request: Request, matrix: Matrix) -> str:
    among = with_every_minor(request.releases, matrix)
    verdict = _verdict(run, request, among)
    is_partial = run.signal or request.pytest_arguments or request.parts.count > 1
    if is_partial or DEPENDENCIES in matrix.extras or not matrix.extras or not run.results:
        return verdict
    # As for a pin, a failure that is recorded on another platform counts too.
    measured = list(matrix.measured)
    for measurement in (found := measurements(run.results)):
        measured = merge(measured, measurement)
    ran = [release for release in request.releases if any(release in block.results for block in found)]
    listed = [release for release in ran if release in matrix.catalog.versions]
    if not listed:
        return verdict + (" Only a release that matrix.toml lists can enter an extra." if ran else "")
    answers = {
        extra: {release: is_allowed(release, features, found, measured) for release in listed}
        for extra, features in matrix.extras.items()
    }
    if len(request.releases) == 1:
        return f"{verdict} {_extras_of_one({extra: by_release[listed[0]] for extra, by_release in answers.items()})}"
    clauses = []
    for extra, by_release in answers.items():
        yes, unknown = ([r for r, answer in by_release.items() if answer is wanted] for wanted in (True, None))
        clauses.append(f"{extra} allows {release_names(yes, among) or 'none'}")
        if unknown:
            clauses[-1] += f" (unknown: {release_names(unknown, among)})"
    return f"{verdict} Extras, of the releases run: {'; '.join(clauses)}."


def _verdict(run: Run, request: Request, among: Sequence[Release]) -> str:
    if run.signal:
        return f"INTERRUPTED after {len(run.results)} of {len(request.releases)} releases."
    if run.status == SUCCESS:
        what = "the chosen tests are" if request.pytest_arguments or request.parts.count > 1 else "everything is"
        how = (
            ", on emulated CUDA"
            if any(result.platform and result.platform.is_emulated for result in run.results)
            else ""
        )
        return f"OK: {what} as expected on {release_names(request.releases, among) or 'no release'}{how}."
    failed = [result.release for result in run.results if result.status == INCOMPATIBLE]
    unknown = [result.release for result in run.results if result.status not in (SUCCESS, INCOMPATIBLE)]
    if not failed:
        return f"NO VERDICT: results are missing on {release_names(unknown, among)}."
    also = f", and results are missing on {release_names(unknown, among)}" if unknown else ""
    return f"FAILED on {release_names(failed, among)}{also}."


def _extras_of_one(answers: dict[str, bool | None]) -> str:
    yes, no, unknown = (
        ", ".join(extra for extra, answer in answers.items() if answer is wanted) for wanted in (True, False, None)
    )
    others = "; ".join(f"{label} {names}" for label, names in (("not", no), ("unknown:", unknown)) if names)
    return f"Extras that allow it: {yes or 'none'}" + (f" ({others})." if others else ".")


def release_names(releases: Sequence[Release], among: Sequence[Release]) -> str:
    return ", ".join(compact(releases, among))


def with_every_minor(releases: Sequence[Release], matrix: Matrix) -> list[Release]:
    """Named among these, no range seems to cover a minor that did not run."""
    return in_order([*releases, *matrix.catalog.last_patches])
