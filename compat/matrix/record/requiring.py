"""`require`: answers at run time from the support that was measured for this version of kvcompat."""

import sys
import warnings
from functools import cache
from importlib import metadata

from packaging.version import InvalidVersion, Version

from ..releases import covers, minor_of
from ..states import State, worst_state
from ..system.tables import suggestion
from .config import Matrix, bundled_matrix
from .expectations import Expectations, read_expectations
from .snapshot import Snapshot
from .support import Measurement


class UnsupportedReleaseError(RuntimeError):
    """The feature was measured on the installed transformers, and does not work there."""


class UntestedReleaseWarning(UserWarning):
    """The feature has not been measured on the installed transformers."""


def require(feature: str) -> None:
    """Raise if `feature` is known not to work on the installed transformers, and warn if that is not known."""
    matrix, expectations, measured = _shipped()
    name = str(feature).strip().lower()
    if name not in expectations.features:
        raise ValueError(f"unknown feature {feature!r}; {suggestion(name, expectations.features)}")
    installed = _installed_version()
    try:
        release = Version(installed)
    except InvalidVersion:
        release = None
    states = {version: state for version in matrix.catalog.versions if (state := _state(measured, version, name))}
    if release is None or release not in states:
        same_minor = [version for version in states if release and minor_of(version) == minor_of(release)]
        hint = f"; on {same_minor[-1]} the result is: {states[same_minor[-1]]}" if same_minor else ""
        message = f"`{name}` has not been measured on transformers {installed}{hint}"
        warnings.warn(message, UntestedReleaseWarning, stacklevel=2)
    elif not states[release].is_accepted:
        good = [version for version, state in states.items() if state.is_accepted]
        nearest = [*[version for version in good if version < release][-1:], *[v for v in good if v > release][:1]]
        advice = f"Nearest releases with it: {', '.join(map(str, nearest))}." if good else "No release has it."
        cause = _cause(states[release], release, name, expectations, measured)
        raise UnsupportedReleaseError(f"`{name}` does not work on transformers {installed}. {cause} {advice}")


@cache
def _shipped() -> tuple[Matrix, Expectations, list[Measurement]]:
    matrix, snapshot = bundled_matrix(), Snapshot.take()
    code = snapshot.evidence_key(matrix)
    return matrix, read_expectations(snapshot), [found for found in matrix.measured if found.code == code]


def _installed_version() -> str:
    try:
        return str(getattr(sys.modules.get("transformers"), "__version__", None) or metadata.version("transformers"))
    except metadata.PackageNotFoundError:
        raise ModuleNotFoundError("require needs transformers, which is not installed", name="transformers") from None


def _state(measured: list[Measurement], release: Version, feature: str) -> State | None:
    found = [state for measurement in measured if (state := measurement.state(release, feature)).is_evidence]
    return worst_state(found) if found else None


def _cause(
    state: State, release: Version, feature: str, expectations: Expectations, measured: list[Measurement]
) -> str:
    if state is State.ABSENT:
        return "That release does not have it."
    faults = [
        f"Fault {fault.name}: {fault.reason}"
        for fault in expectations.faults
        if fault.feature == feature
        and covers(fault.releases, release)
        and any(found.fault_state(release, fault.name, feature) is State.FAULT for found in measured)
    ]
    return " ".join(faults) if state is State.FAULT and faults else f"Its tests ended in: {state}."
