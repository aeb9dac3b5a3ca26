"""Judges a call's results by the recorded ones."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from .results import LAST_LOGITS, MAIN_FIELDS
from .sketches import Array, distance, worst_entry
from .trace import TOLERANCE, CallKind, Entry

# Arrays whose names start so are kept for the new side to go on with, and are not compared.
RANDOM_STATE, WHOLE = "random state", "the whole of "
# A gradient is a sum in which much cancels, so its rounding error is larger.
_GRADIENT_TOLERANCE = 10 * TOLERANCE


class Judgement(NamedTuple):
    error: float = 0.0
    differs_in: str = ""
    is_comparable: bool = True


def judge(recorded: Entry, old: Mapping[str, Array], entry: Entry, new: Mapping[str, Array]) -> Judgement:
    if recorded.raised or entry.raised:
        is_same = recorded.raised.partition(":")[0] == entry.raised.partition(":")[0]
        return Judgement() if is_same else Judgement(math.inf, "whether it raises")
    old, new = (
        {name: array for name, array in side.items() if not name.startswith((RANDOM_STATE, WHOLE))}
        for side in (old, new)
    )
    if entry.kind is CallKind.BACKWARD:
        errors, tolerance = _gradient_errors(old, new), _GRADIENT_TOLERANCE
    else:
        errors, tolerance = _result_errors(old, new), TOLERANCE
    if not errors:
        return Judgement(is_comparable=False)
    wrong = [name for name, error in errors.items() if not error <= tolerance]
    if not wrong:
        return Judgement(max(errors.values()))
    name = next((name for name in ("tokens", "logits", LAST_LOGITS) if name in wrong), wrong[0])
    return Judgement(errors[name], "logits" if name == LAST_LOGITS else name)


def _result_errors(old: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, float]:
    if old and new and old.keys().isdisjoint(new):  # One is a tuple, and the other has names.
        members = ([name for name in side if name != LAST_LOGITS] for side in (old, new))
        return {name: distance(old[name], new[other]) for name, other in zip(*members, strict=False)}
    errors = {}
    for name, array in old.items():
        is_main = name.partition("[")[0].removeprefix("last ") in MAIN_FIELDS or name.startswith("output")
        if name in new:
            errors[name] = (worst_entry if name == LAST_LOGITS else distance)(array, new[name])
        elif is_main and name not in ("logits", LAST_LOGITS):
            errors[name] = math.inf
    return errors


def _gradient_errors(old: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, float]:
    """Each array is a gradient's norm, and then its sketch. Those whose names differ are compared as one."""
    shared = [name for name in old if name in new and old[name].shape == new[name].shape]
    rest = [math.hypot(*(side[name][0] for name in side.keys() - set(shared))) for side in (old, new)]
    # A gradient that is zero in theory is all rounding error.
    least = max(math.hypot(*(array[0] for array in old.values())) / 100, 1e-30)
    errors = {
        f"the gradient of {name}": float(abs(old[name] - new[name]).max()) / max(float(old[name][0]), least)
        for name in shared
    }
    if missing := [name for name in (*old, *new) if name not in shared]:
        errors[f"the gradient of {missing[0]}"] = abs(rest[0] - rest[1]) / max(rest[0], least)
    return errors
