"""The result of running the suite on one release, and its stored form."""

import dataclasses
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from ..errors import NO_ENVIRONMENT, SUCCESS, worst_status
from ..releases import Release, exact_release
from ..states import State, worst_state
from .support import FEATURE_NAME, Measurement, Platform, bug_name, merge

FORMAT = 1
RECORDED = "as recorded in matrix.toml"  # In place of a test's name, for a verdict that `--stale` took over.

_PLAIN_TYPES: dict[object, tuple[type, ...]] = {str: (str,), int: (int,), bool: (bool,), float: (int, float)}


@dataclass(frozen=True)
class Verdict:
    test: str
    feature: str
    state: State
    detail: str = ""
    fault: str = ""  # The known upstream bug that the test reproduced.
    excused: bool = False  # It did not run because this machine lacks something optional.


@dataclass(frozen=True)
class Result:
    release: Release
    features: dict[str, State] = field(default_factory=dict)
    verdicts: tuple[Verdict, ...] = ()
    platform: Platform | None = None
    code: str = ""
    commit: str = ""
    error: str = ""  # Why nothing could be measured.
    error_status: int = SUCCESS
    filtered: bool = False
    reused: bool = False
    seconds: float = 0.0
    log: str = ""
    unrecordable: str = ""  # Why it may not enter the matrix.

    @property
    def status(self) -> int:
        excused = {verdict.feature for verdict in self.verdicts if verdict.excused}
        states = {state for name, state in self.features.items() if name not in excused or state is not State.NOT_RUN}
        states |= {verdict.state for verdict in self.verdicts if not verdict.excused}
        return worst_status(
            [self.error_status, *(state.status for state in states), SUCCESS if states else NO_ENVIRONMENT]
        )

    @property
    def why_unrecordable(self) -> str:
        return "its CUDA was emulated" if self.platform and self.platform.is_emulated else self.unrecordable

    @property
    def surprises(self) -> list[Verdict]:
        """The verdicts that make a run fail, incompatibilities first."""
        found = [verdict for verdict in self.verdicts if verdict.state.status != SUCCESS and not verdict.excused]
        return sorted(found, key=lambda verdict: verdict.state.status)

    @property
    def bugs(self) -> dict[str, State]:
        names = dict.fromkeys(verdict.fault for verdict in self.verdicts if verdict.fault)
        return {name: worst_state(found.state for found in self.verdicts if found.fault == name) for name in names}

    def to_json(self) -> dict[str, Any]:
        fields = {"base" if name == "platform" else name: value for name, value in asdict(self).items()}
        return {"format": FORMAT, **fields, "release": str(self.release), "status": self.status}


def result_from_json(stored: dict[str, Any]) -> Result:
    """Raises ValueError, KeyError, TypeError or AttributeError for anything but a whole result."""
    fields = {name: value for name, value in stored.items() if name not in ("format", "status", "base")}
    if stored["format"] != FORMAT:
        raise ValueError(f"format {stored['format']}")
    fields["release"] = exact_release(stored["release"])
    fields["features"] = {name: State(state) for name, state in stored["features"].items()}
    fields["verdicts"] = tuple(
        Verdict(**{**item, "state": State(item["state"]), "fault": bug_name(item.get("fault", ""))})
        for item in stored["verdicts"]
    )
    fields["platform"] = stored["base"] and Platform(**stored["base"])
    result = Result(**fields)
    for record in (result, *result.verdicts, *filter(None, [result.platform])):
        require_plain_types(record)
    if not isinstance(result.platform, Platform) and not result.error:
        raise ValueError("it has neither a platform nor an error")
    if not all(map(FEATURE_NAME.fullmatch, [*result.features, *result.bugs])):
        raise ValueError("a name is not a feature's")
    return result


def require_plain_types(record: Any) -> None:
    """Raise TypeError or ValueError unless a dataclass holds the text, numbers and flags that it declares."""
    for item in dataclasses.fields(record):
        value = getattr(record, item.name)
        if item.type in _PLAIN_TYPES and not isinstance(value, _PLAIN_TYPES[item.type]):
            raise TypeError(f"{item.name} is {value!r}")
        if isinstance(record, Platform) or item.name == "commit":
            value.encode()  # These go into matrix.toml, which cannot hold half a surrogate pair.


def measurements(results: Iterable[Result]) -> list[Measurement]:
    """Gather the results that may enter the matrix."""
    return by_platform(result for result in results if not result.filtered and not result.why_unrecordable)


def by_platform(results: Iterable[Result]) -> list[Measurement]:
    gathered: list[Measurement] = []
    for result in results:
        if result.platform and not result.error:
            states = {result.release: result.features}
            bugs = {result.release: result.bugs} if result.bugs else {}
            gathered = merge(gathered, Measurement(result.platform, result.code, states, result.commit, bugs))
    return gathered
