"""What a cell of the matrix can say."""

from collections.abc import Iterable
from enum import Enum

from .errors import HOLDS, INCOMPATIBLE, NO_ENVIRONMENT


class State(str, Enum):
    """From best to worst."""

    PASS = "pass"
    MENDED = "mended"
    ABSENT = "absent"
    FAULT = "fault"
    NOT_RUN = "not run"
    ENVIRONMENT_ERROR = "environment error"
    FAIL = "fail"
    TIMEOUT = "timeout"
    CRASH = "crash"

    def __str__(self) -> str:
        return self.value

    @property
    def is_accepted(self) -> bool:
        return self in (State.PASS, State.MENDED)

    @property
    def is_evidence(self) -> bool:
        return self not in (State.NOT_RUN, State.ENVIRONMENT_ERROR)

    @property
    def status(self) -> int:
        if self in (State.FAIL, State.TIMEOUT, State.CRASH):
            return INCOMPATIBLE
        return HOLDS if self.is_evidence else NO_ENVIRONMENT


def worst_state(states: Iterable[State]) -> State:
    """Combine the states of a feature's tests. No tests is no evidence."""
    return max(states, key=list(State).index, default=State.NOT_RUN)
