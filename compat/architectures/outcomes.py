"""How one attempt at a check can end, and the form in which the runner reads that."""

from enum import Enum, auto
from typing import NamedTuple


class AbsentError(Exception):
    """The release or the model does not offer this."""


class NoCacheError(AbsentError):
    """The model runs, but without a cache."""


class InconclusiveError(Exception):
    """The check cannot tell correct from wrong on this model."""


class UnluckySeedError(InconclusiveError):
    """Other weights and tokens may be able to tell."""


class UnreadableConfigError(InconclusiveError):
    """This release rejects the model's configuration."""


class BrokenModelError(Exception):
    """Stock transformers is wrong for this model in a way that no check can get past."""


class Kind(Enum):
    CORRECT = auto()
    WRONG = auto()
    ERROR = auto()
    ABSENT = auto()
    REFUSED = auto()
    UNKNOWN = auto()


class Outcome(NamedTuple):
    kind: Kind
    reason: str = ""
    error: float = 0.0
    raised: type[Exception] | None = None
    is_old: bool = False  # The release that it is compared with does not pass either.

    @property
    def is_bad(self) -> bool:
        return self.kind in (Kind.WRONG, Kind.ERROR)


# The values of the runner's `State` and `Cause`.
FIXED, UPSTREAM_BUG, FAIL = "mended", "fault", "fail"
REFUSED, UNREADABLE_CONFIG = "refused", "unreadable config"
_STATES = {
    Kind.CORRECT: "pass",
    Kind.WRONG: UPSTREAM_BUG,
    Kind.ERROR: UPSTREAM_BUG,
    Kind.ABSENT: "absent",
    Kind.REFUSED: "absent",
    Kind.UNKNOWN: "not run",
}

StoredResult = tuple[str, ...]  # Two states, two reasons and two causes: first stock's, then that of the shims.


def stored_result(stock: Outcome, shimmed: Outcome, shimmed_state: str | None = None) -> StoredResult:
    if shimmed.kind is Kind.CORRECT and stock.is_bad:
        shimmed_state = FIXED
    causes = (REFUSED if outcome.kind is Kind.REFUSED else "" for outcome in (stock, shimmed))
    return _STATES[stock.kind], shimmed_state or _STATES[shimmed.kind], stock.reason, shimmed.reason, *causes
