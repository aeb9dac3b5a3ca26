"""`require`: answers at run time from the support that was measured for this version of kvcompat."""

import sys
import warnings
from functools import cache
from importlib import metadata
from typing import Any

from packaging.version import InvalidVersion, Version

from ..releases import covers, minor_of
from ..states import State, worst_state
from ..system.tables import suggestion
from .config import Matrix, bundled_matrix
from .expectations import Expectations, read_expectations
from .requiring_models import answer
from .snapshot import Snapshot
from .staleness import Evidence
from .support import Measurement


class UnsupportedReleaseError(RuntimeError):
    """The feature was measured on the installed transformers, and does not work there."""


class UntestedReleaseWarning(UserWarning):
    """The feature has not been measured on the installed transformers."""


def require(feature: str, *, model: Any = None) -> None:
    """Raise if `feature` is known not to work on the installed transformers, and warn if that is not known.

    With `model`, which is a model, a configuration or a model type, the answer is for that architecture.
    """
    name = str(feature).strip().lower()
    if model is not None:
        installed = _installed_version()
        refusal, doubt = answer(name, model, installed, _as_release(installed))
        if refusal:
            raise UnsupportedReleaseError(refusal)
        if doubt:
            warnings.warn(doubt, UntestedReleaseWarning, stacklevel=2)
        return
    matrix, evidence, measured = _shipped(name)
    expectations = evidence.expectations
    if name not in expectations.features:
        raise ValueError(f"unknown feature {feature!r}; {suggestion(name, expectations.features)}")
    installed = _installed_version()
    release = _as_release(installed)
    current = [block for block in measured if block.code == evidence.code]
    # A stale pass proves nothing. What was seen to fail is refused until it is seen to work.
    states = {
        version: state
        for version in matrix.catalog.versions
        if (state := _state(measured, version, name)) and (not state.is_accepted or _state(current, version, name))
    }
    if release is None or release not in states:
        same_minor = [version for version in states if release and minor_of(version) == minor_of(release)]
        hint = f"; on {same_minor[-1]} the result is: {states[same_minor[-1]]}" if same_minor else ""
        if release and _state(measured, release, name):
            hint = " with this code of kvcompat"
        message = f"`{name}` has not been measured on transformers {installed}{hint}"
        warnings.warn(message, UntestedReleaseWarning, stacklevel=2)
    elif not states[release].is_accepted:
        good = [v for v in matrix.catalog.versions if (state := _state(measured, v, name)) and state.is_accepted]
        nearest = [*[version for version in good if version < release][-1:], *[v for v in good if v > release][:1]]
        advice = f"Nearest releases with it: {', '.join(map(str, nearest))}." if good else "No release has it."
        if _state(current, release, name) is not states[release]:
            advice += " This was measured before kvcompat's code last changed."
        cause = _cause(states[release], release, name, expectations, measured)
        raise UnsupportedReleaseError(f"`{name}` does not work on transformers {installed}. {cause} {advice}")


@cache
def _shipped(feature: str) -> tuple[Matrix, Evidence, list[Measurement]]:
    matrix, snapshot = bundled_matrix(), Snapshot.take()
    evidence = Evidence(snapshot.evidence_key(matrix, feature), read_expectations(snapshot))
    return matrix, evidence, list(evidence.split_by_age(matrix.measured))


def _installed_version() -> str:
    try:
        return str(getattr(sys.modules.get("transformers"), "__version__", None) or metadata.version("transformers"))
    except metadata.PackageNotFoundError:
        raise ModuleNotFoundError("require needs transformers, which is not installed", name="transformers") from None


def _as_release(installed: str) -> Version | None:
    try:
        return Version(installed)
    except InvalidVersion:
        return None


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
