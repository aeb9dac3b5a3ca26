"""Runs every check on one model, both ways, and says what each result means."""

import dis
import re
from collections.abc import Callable
from typing import NamedTuple

from ..shims import UnsupportedCacheError
from . import generating, loops
from .compressing import compress
from .flash import flash
from .subject import LOOSE_TOLERANCE, TOLERANCE, NoEvidenceError, Subject, describe_error
from .ways import AbsentError, Shimmed, Stock


class Check(NamedTuple):
    measure: Callable[..., float]
    is_generating: bool = False
    tolerance: float = TOLERANCE


CHECKS = {
    "decode": Check(loops.decode),
    "continuation": Check(loops.continuation),
    "greedy": Check(generating.greedy, is_generating=True),
    "padding": Check(generating.padding, is_generating=True),
    "beam": Check(generating.beam, is_generating=True),
    "second-generate": Check(generating.second_generate, is_generating=True),
    "assisted": Check(generating.assisted, is_generating=True),
    "static": Check(generating.static, is_generating=True),
    "quantized": Check(generating.quantized, is_generating=True, tolerance=LOOSE_TOLERANCE),
    "flash": Check(flash, is_generating=True, tolerance=LOOSE_TOLERANCE),
    "reorder": Check(loops.reorder),
    "reset": Check(loops.reset),
    "copy": Check(loops.copy),
    "truncate": Check(loops.truncate),
    "eviction": Check(loops.eviction),
    "compress": Check(compress),
}

# How transformers says that it does not offer something, as opposed to failing at it.
_DECLINES = re.compile(
    r"not (currently |yet )?(support(?! calling it)|compatible|implemented)|n't support|unsupported|only supported"
    r"|is only defined|does not track past|cannot be used|Cannot `?crop|cannot use beam|requires a cache"
    r"|Make sure that a `_reorder_cache`|is deprecated|have to specify the `cache_position`|have valid `.reset",
    re.IGNORECASE,
)
_TEST_KIT = f"{str(__package__).rpartition('.')[0]}.testing."

STATES = {"right": "pass", "wrong": "fault", "error": "fault", "absent": "absent", "unknown": "not run"}

Cell = tuple[str, str, str, str]  # The states of stock transformers and of the shims, and the reason for each.


class Outcome(NamedTuple):
    kind: str  # right, wrong, error, absent or unknown
    reason: str = ""
    error: float = 0.0

    @property
    def is_bad(self) -> bool:
        return self.kind in ("wrong", "error")


def attempt(check: Check, way: Stock, **options: object) -> Outcome:
    way.subject.forget()
    try:
        error = check.measure(way, **options)
    except AbsentError as absence:
        return Outcome("absent", str(absence))
    except NoEvidenceError as doubt:
        return Outcome("unknown", str(doubt))
    except Exception as problem:
        raiser = _module_that_raised(problem)
        if isinstance(problem, NotImplementedError) and raiser.startswith(_TEST_KIT):  # A stand-in kernel's limit.
            return Outcome("unknown", str(problem))
        if _is_refusal(problem):
            return Outcome("absent", f"refused: {re.sub(r'^.*? on transformers [^ ]+: ', '', str(problem))}")
        is_deliberate = raiser.partition(".")[0] not in ("", "torch") and isinstance(
            problem, (ValueError, RuntimeError)
        )
        if is_deliberate and _DECLINES.search(str(problem)):
            return Outcome("absent", describe_error(problem))
        return Outcome("error", describe_error(problem))
    return Outcome("right", "", error) if error < check.tolerance else Outcome("wrong", "wrong logits", error)


def _module_that_raised(problem: Exception) -> str:
    """Name the module whose `raise` statement it came from. An error of compiled code, such as torch's, has none."""
    step = problem.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    if step is None or dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] != "RAISE_VARARGS":
        return ""
    return str(step.tb_frame.f_globals.get("__name__"))


def _is_refusal(problem: Exception) -> bool:
    return isinstance(problem, UnsupportedCacheError) or "cannot roll back to" in str(problem)


def _both_ways(check: Check, subject: Subject) -> list[Outcome]:
    outcomes = [attempt(check, way(subject)) for way in (Stock, Shimmed)]
    if check.is_generating and any(outcome.is_bad for outcome in outcomes):
        control = attempt(check, Stock(subject), use_cache=False, cache_implementation=None)
        # What goes wrong in the same way with no cache is not the cache's doing.
        for index, outcome in enumerate(outcomes):
            is_alike = control.kind == outcome.kind and control.reason == outcome.reason
            if (
                outcome.is_bad
                and is_alike
                and abs(control.error - outcome.error) <= check.tolerance + control.error / 20
            ):
                outcomes[index] = Outcome("unknown", f"it is the same without a cache: {outcome.reason}")
    return outcomes


def judged(subject: Subject) -> dict[str, Cell]:
    """Give each check's cell. A wrong value counts only if other weights and tokens give one too."""
    found = {name: _both_ways(check, subject) for name, check in CHECKS.items()}
    doubtful = [name for name, outcomes in found.items() if any(_needs_second_seed(outcome) for outcome in outcomes)]
    if doubtful:
        subject = subject.with_seed(1)
    for name in doubtful:
        found[name] = list(map(_confirmed, found[name], _both_ways(CHECKS[name], subject)))
    has_sound_basis = not any(found[name][0].is_bad for name in ("decode", "greedy"))
    return {name: _cell(check, *found[name], has_sound_basis=has_sound_basis) for name, check in CHECKS.items()}


def _needs_second_seed(outcome: Outcome) -> bool:
    return outcome.is_bad or outcome.reason == "no beam changed places"


def _confirmed(first: Outcome, second: Outcome) -> Outcome:
    if first.is_bad != second.is_bad:
        return Outcome("unknown", f"seen with one seed of two: {(first if first.is_bad else second).reason}")
    if first.kind == "unknown" and second.kind == "right":
        return second
    return first


def _cell(check: Check, stock: Outcome, shimmed: Outcome, *, has_sound_basis: bool) -> Cell:
    """Only a result that is worse than stock transformers' own is a failure of the shims."""
    state = STATES[shimmed.kind]
    if shimmed.kind == "right" and stock.is_bad:
        state = "mended"
    elif shimmed.kind == "error" and check.is_generating:
        state = "fault"  # It is generate that raises, on a cache of the release's own class.
    elif shimmed.is_bad and (stock.kind == "right" or (not stock.is_bad and has_sound_basis)):
        state = "fail"
    return STATES[stock.kind], state, stock.reason, shimmed.reason
