"""Decides whether a run is the same as the recorded one. Whatever could not be compared rules that out."""

from enum import Enum

from ...matrix.downstream.command_runner import RunResult
from ...matrix.errors import INCOMPATIBLE, NO_ENVIRONMENT, SUCCESS
from ...matrix.states import State
from ..range.segments import FAILING
from .differences import Comparison


class Sameness(str, Enum):
    SAME = "same"
    DIFFERENT = "different"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"

    @property
    def status(self) -> int:
        return {Sameness.SAME: SUCCESS, Sameness.INCONCLUSIVE: NO_ENVIRONMENT}.get(self, INCOMPATIBLE)


NO_MODEL = "no model ran, so nothing was compared"


def sameness(result: RunResult, comparison: Comparison) -> tuple[Sameness, str]:
    """Give the reason too, where it is inconclusive."""
    if result.state in FAILING:
        return Sameness.FAILS, ""
    if result.state is not State.PASS:
        return Sameness.INCONCLUSIVE, result.reason
    if comparison.problems:
        return Sameness.INCONCLUSIVE, comparison.problems[0]
    if comparison.first and comparison.unmatched_weights:
        return Sameness.INCONCLUSIVE, f"the sides have other random weights: {comparison.unmatched_weights[0]}"
    if comparison.first or comparison.dtypes:
        return Sameness.DIFFERENT, ""
    return (Sameness.SAME, "") if comparison.has_model_calls else (Sameness.INCONCLUSIVE, NO_MODEL)
