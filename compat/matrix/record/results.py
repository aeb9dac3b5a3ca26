"""The result of running the suite on one release, and its stored form."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..errors import HOLDS, NO_ENVIRONMENT, worst_status
from ..releases import Release, exact_release
from ..states import State, worst_state
from ..system.files import write_atomically
from .support import FEATURE_NAME, Base, Measurement, fault_name, merge

FORMAT = 1
RECORDED = "as recorded in matrix.toml"  # In place of a test's name, for a verdict that `--stale` took over.

_PLAIN_TYPES: dict[object, tuple[type, ...]] = {str: (str,), int: (int,), bool: (bool,), float: (int, float)}


@dataclass(frozen=True)
class Verdict:
    test: str
    feature: str
    state: State
    detail: str = ""
    fault: str = ""  # The recorded fault that the test reproduced.
    excused: bool = False  # It did not run because this machine lacks something optional.


@dataclass(frozen=True)
class Result:
    release: Release
    features: dict[str, State] = field(default_factory=dict)
    verdicts: tuple[Verdict, ...] = ()
    base: Base | None = None
    code: str = ""
    commit: str = ""
    error: str = ""  # Why nothing could be measured.
    error_status: int = HOLDS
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
            [self.error_status, *(state.status for state in states), HOLDS if states else NO_ENVIRONMENT]
        )

    @property
    def why_unrecordable(self) -> str:
        return "its CUDA was emulated" if self.base and self.base.is_emulated else self.unrecordable

    @property
    def surprises(self) -> list[Verdict]:
        """The verdicts that make a run fail, incompatibilities first."""
        found = [verdict for verdict in self.verdicts if verdict.state.status != HOLDS and not verdict.excused]
        return sorted(found, key=lambda verdict: verdict.state.status)

    @property
    def faults(self) -> dict[str, State]:
        names = dict.fromkeys(verdict.fault for verdict in self.verdicts if verdict.fault)
        return {name: worst_state(found.state for found in self.verdicts if found.fault == name) for name in names}

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "release": str(self.release), "status": self.status}


def result_from_json(stored: dict[str, Any]) -> Result:
    """Raises ValueError, KeyError, TypeError or AttributeError for anything but a whole result."""
    fields = {name: value for name, value in stored.items() if name not in ("format", "status")}
    if stored["format"] != FORMAT:
        raise ValueError(f"format {stored['format']}")
    fields["release"] = exact_release(stored["release"])
    fields["features"] = {name: State(state) for name, state in stored["features"].items()}
    fields["verdicts"] = tuple(
        Verdict(**{**item, "state": State(item["state"]), "fault": fault_name(item.get("fault", ""))})
        for item in stored["verdicts"]
    )
    fields["base"] = stored["base"] and Base(**stored["base"])
    result = Result(**fields)
    for record in (result, *result.verdicts, *filter(None, [result.base])):
        require_plain_types(record)
    if not isinstance(result.base, Base) and not result.error:
        raise ValueError("it has neither a base nor an error")
    if not all(map(FEATURE_NAME.fullmatch, [*result.features, *result.faults])):
        raise ValueError("a name is not a feature's")
    return result


def require_plain_types(record: Any) -> None:
    """Raise TypeError or ValueError unless a dataclass holds the text, numbers and flags that it declares."""
    for item in dataclasses.fields(record):
        value = getattr(record, item.name)
        if item.type in _PLAIN_TYPES and not isinstance(value, _PLAIN_TYPES[item.type]):
            raise TypeError(f"{item.name} is {value!r}")
        if isinstance(record, Base) or item.name == "commit":
            value.encode()  # These go into matrix.toml, which cannot hold half a surrogate pair.


def save_result(result: Result, path: Path) -> None:
    write_atomically(path, json.dumps(result.to_json()).encode())


def load_result(path: Path) -> Result | None:
    """Return None for anything but a whole result."""
    try:
        return result_from_json(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def measurements(results: Iterable[Result]) -> list[Measurement]:
    """Gather the results that may enter the matrix."""
    return by_base(result for result in results if not result.filtered and not result.why_unrecordable)


def by_base(results: Iterable[Result]) -> list[Measurement]:
    gathered: list[Measurement] = []
    for result in results:
        if result.base and not result.error:
            cells = {result.release: result.features}
            faults = {result.release: result.faults} if result.faults else {}
            gathered = merge(gathered, Measurement(result.base, result.code, cells, result.commit, faults))
    return gathered
