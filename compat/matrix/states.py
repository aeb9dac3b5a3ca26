"""The states that a result can have."""

from collections.abc import Iterable
from enum import Enum

from .errors import INCOMPATIBLE, NO_ENVIRONMENT, SUCCESS


class State(str, Enum):
    """From best to worst. A value is the spelling in files and JSON, and `str` gives the one for people."""

    PASS = "pass"
    FIXED = "mended"
    ABSENT = "absent"
    UPSTREAM_BUG = "fault"
    NOT_RUN = "not run"
    ENVIRONMENT_ERROR = "environment error"
    FAIL = "fail"
    TIMEOUT = "timeout"
    CRASH = "crash"

    def __str__(self) -> str:
        return {State.FIXED: "fixed", State.UPSTREAM_BUG: "upstream bug"}.get(self, self.value)

    @property
    def is_accepted(self) -> bool:
        return self in (State.PASS, State.FIXED)

    @property
    def is_conclusive(self) -> bool:
        return self not in (State.NOT_RUN, State.ENVIRONMENT_ERROR)

    @property
    def status(self) -> int:
        if self in (State.FAIL, State.TIMEOUT, State.CRASH):
            return INCOMPATIBLE
        return SUCCESS if self.is_conclusive else NO_ENVIRONMENT


def worst_state(states: Iterable[State]) -> State:
    """Combine the states of a feature's tests. No tests means not run."""
    return max(states, key=list(State).index, default=State.NOT_RUN)
