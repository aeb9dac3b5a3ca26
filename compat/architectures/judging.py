"""Runs every check on one model, both ways, and says what each result means."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..shims import UnsupportedCacheError
from . import generating, loops
from .flash import flash
from .subject import LOOSE_TOLERANCE, TOLERANCE, NoEvidenceError, Subject, describe_error
from .ways import AbsentError, Shimmed, Stock


class Check(NamedTuple):
    measure: Callable[..., float]
    builds_on: str | None = None  # If that is wrong, this says nothing new.
    is_generating: bool = False
    tolerance: float = TOLERANCE


CHECKS = {
    "decode": Check(loops.decode),
    "continuation": Check(loops.continuation),
    "greedy": Check(generating.greedy, None, True),
    "padding": Check(generating.padding, None, True),
    "beam": Check(generating.beam, None, True),
    "second-generate": Check(generating.second_generate, None, True),
    "assisted": Check(generating.assisted, None, True),
    "static": Check(generating.static, None, True),
    "quantized": Check(generating.quantized, None, True, LOOSE_TOLERANCE),
    "flash": Check(flash, None, True, LOOSE_TOLERANCE),
    "reorder": Check(loops.reorder, "decode"),
    "reset": Check(loops.reset, "decode"),
    "copy": Check(loops.copy, "decode"),
    "truncate": Check(loops.truncate, "decode"),
    "eviction": Check(loops.eviction, "decode"),
}

# How transformers says that it does not offer something, as opposed to failing at it.
_DECLINES = re.compile(
    r"not (currently |yet )?(support|compatible|implemented)|n't support|unsupported|only supported|is only defined"
    r"|does not track past|cannot be used|Cannot `?crop|cannot use beam|Make sure that a `_reorder_cache`"
    r"|requires a cache|is deprecated|have to specify the `cache_position`|have valid `.reset",
    re.IGNORECASE,
)


class Outcome(NamedTuple):
    kind: str  # right, wrong, error, absent or unknown
    reason: str = ""
    error: float = 0.0

    @property
    def is_bad(self) -> bool:
        return self.kind in ("wrong", "error")


def _attempt(check: Check, way: Stock, **options: object) -> Outcome:
    way.subject.forget()
    try:
        error = check.measure(way, **options)
    except AbsentError as absence:
        return Outcome("absent", str(absence))
    except NoEvidenceError as doubt:
        return Outcome("unknown", str(doubt))
    except Exception as problem:
        if _is_refusal(problem):
            return Outcome("absent", f"refused: {re.sub(r'^.*? on transformers [^ ]+: ', '', str(problem))}")
        if isinstance(problem, (ValueError, NotImplementedError, RuntimeError)) and _DECLINES.search(str(problem)):
            return Outcome("absent", describe_error(problem))
        return Outcome("error", describe_error(problem))
    return Outcome("right", "", error) if error < check.tolerance else Outcome("wrong", "wrong logits", error)


def _is_refusal(problem: Exception) -> bool:
    return isinstance(problem, UnsupportedCacheError) or "cannot roll back to" in str(problem)


def _both_ways(check: Check, subject: Subject) -> list[Outcome]:
    outcomes = [_attempt(check, way(subject)) for way in (Stock, Shimmed)]
    if check.is_generating and any(outcome.is_bad for outcome in outcomes):
        control = _attempt(check, Stock(subject), use_cache=False, cache_implementation=None)
        # Where the control only raises, that is a fault of its own, and clears nothing.
        for index, outcome in enumerate(outcomes):
            is_alike = control.kind == outcome.kind and control.reason == outcome.reason
            if outcome.is_bad and is_alike and abs(control.error - outcome.error) <= check.tolerance + control.error / 20:
                outcomes[index] = Outcome("unknown", f"it is the same without a cache: {outcome.reason}")
    return outcomes


def judged(subject: Subject) -> dict[str, dict[str, object]]:
    """Give each check's cell. A wrong value counts only if other weights and tokens give one too."""
    found = {name: _both_ways(check, subject) for name, check in CHECKS.items()}
    doubtful = [name for name, outcomes in found.items() if any(_needs_second_seed(outcome) for outcome in outcomes)]
    if doubtful:
        subject = subject.with_seed(1)
    for name in doubtful:
        found[name] = list(map(_confirmed, found[name], _both_ways(CHECKS[name], subject)))
    return {name: _cell(*found[name], found.get(check.builds_on or "greedy", found[name])) for name, check in CHECKS.items()}


def _needs_second_seed(outcome: Outcome) -> bool:
    return outcome.is_bad or outcome.reason == "no beam changed places"


def _confirmed(first: Outcome, second: Outcome) -> Outcome:
    if first.is_bad and not second.is_bad:
        return Outcome("unknown", f"seen with one seed of two: {first.reason}")
    if first.kind == "unknown" and second.kind == "right":
        return second
    return first


def _cell(stock: Outcome, shimmed: Outcome, basis: list[Outcome]) -> dict[str, object]:
    states = {"right": "pass", "wrong": "fault", "error": "fault", "absent": "absent", "unknown": "not run"}
    state = states[shimmed.kind]
    if shimmed.kind == "right" and stock.is_bad:
        state = "mended"
    elif shimmed.kind == "error" and stock.kind == "absent" and basis[1].kind != "right":
        state = "absent"
    elif shimmed.is_bad and not stock.is_bad and (stock.kind == "right" or not basis[0].is_bad):
        state = "fail"
    return {
        "stock": states[stock.kind],
        "shimmed": state,
        "stock_reason": stock.reason,
        "shimmed_reason": shimmed.reason,
        "error": round(min(stock.error, 999), 5),
    }
