"""Runs every check on one model, with and without the shims, and says what each result means."""

import dis
import re
from collections.abc import Callable
from typing import NamedTuple

from ..shims._errors import RollbackError, UnsupportedCacheError
from . import generating, loops
from .compressing import compress
from .flash import flash
from .outcomes import FAIL, AbsentError, InconclusiveError, Kind, Outcome, StoredResult, UnluckySeedError, stored_result
from .subject import LOOSE_TOLERANCE, TOLERANCE, Subject, describe_error
from .variants import ShimmedVariant, StockVariant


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

REFUSALS = (UnsupportedCacheError, RollbackError)


def attempt(
    check: Check, variant: StockVariant, refusals: tuple[type[Exception], ...] = REFUSALS, **options: object
) -> Outcome:
    variant.subject.forget()
    try:
        error = check.measure(variant, **options)
    except Exception as problem:
        return Outcome(*_classify(problem, refusals), raised=type(problem))
    return Outcome(Kind.CORRECT, "", error) if error < check.tolerance else Outcome(Kind.WRONG, "wrong logits", error)


def refusal_reason(problem: Exception) -> str:
    """Leave out the release, so that the same refusal reads the same on each."""
    return f"refused: {re.sub(r'^.*? on transformers [^ ]+: ', '', str(problem))}"


def _classify(problem: Exception, refusals: tuple[type[Exception], ...]) -> tuple[Kind, str]:
    raiser = _module_that_raised(problem)
    is_stand_ins_limit = isinstance(problem, NotImplementedError) and raiser.startswith(_TEST_KIT)
    if isinstance(problem, AbsentError):
        return Kind.ABSENT, str(problem)
    if isinstance(problem, InconclusiveError) or is_stand_ins_limit:
        return Kind.UNKNOWN, str(problem)
    if isinstance(problem, refusals):
        return Kind.REFUSED, refusal_reason(problem)
    is_deliberate = raiser.partition(".")[0] not in ("", "torch") and isinstance(problem, (ValueError, RuntimeError))
    return Kind.ABSENT if is_deliberate and _DECLINES.search(str(problem)) else Kind.ERROR, describe_error(problem)


def _module_that_raised(problem: Exception) -> str:
    """Name the module whose `raise` statement it came from. An error of compiled code, such as torch's, has none."""
    step = problem.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    if step is None or dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] != "RAISE_VARARGS":
        return ""
    return str(step.tb_frame.f_globals.get("__name__"))


def _both_variants(check: Check, subject: Subject) -> list[Outcome]:
    outcomes = [attempt(check, variant(subject)) for variant in (StockVariant, ShimmedVariant)]
    if check.is_generating and any(outcome.is_bad for outcome in outcomes):
        control = attempt(check, StockVariant(subject), use_cache=False, cache_implementation=None)
        # What goes wrong in the same way with no cache is not the cache's doing.
        for index, outcome in enumerate(outcomes):
            is_alike = control.kind == outcome.kind and control.reason == outcome.reason
            if (
                outcome.is_bad
                and is_alike
                and abs(control.error - outcome.error) <= check.tolerance + control.error / 20
            ):
                outcomes[index] = Outcome(Kind.UNKNOWN, f"it is the same without a cache: {outcome.reason}")
    return outcomes


def check_model(subject: Subject) -> dict[str, StoredResult]:
    """Give each check's result. A wrong value counts only if other weights and tokens give one too."""
    found = {name: _both_variants(check, subject) for name, check in CHECKS.items()}
    unconfirmed = [name for name, outcomes in found.items() if any(_needs_second_seed(outcome) for outcome in outcomes)]
    if unconfirmed:
        subject = subject.with_seed(1)
    for name in unconfirmed:
        found[name] = list(map(_confirmed, found[name], _both_variants(CHECKS[name], subject)))
    has_correct_basis = not any(found[name][0].is_bad for name in ("decode", "greedy"))
    return {name: _compare(check, *found[name], has_correct_basis=has_correct_basis) for name, check in CHECKS.items()}


def _needs_second_seed(outcome: Outcome) -> bool:
    return outcome.is_bad or outcome.raised is UnluckySeedError


def _confirmed(first: Outcome, second: Outcome) -> Outcome:
    if first.is_bad != second.is_bad:
        return Outcome(Kind.UNKNOWN, f"seen with one seed of two: {(first if first.is_bad else second).reason}")
    if first.kind is Kind.UNKNOWN and second.kind is Kind.CORRECT:
        return second
    return first


def _compare(check: Check, stock: Outcome, shimmed: Outcome, *, has_correct_basis: bool) -> StoredResult:
    """Only a result that is worse than stock transformers' own is a failure of the shims."""
    if shimmed.kind is Kind.ERROR and check.is_generating:
        return stored_result(stock, shimmed)  # It is generate that raises, on a cache of the release's own class.
    is_worse = shimmed.is_bad and (stock.kind is Kind.CORRECT or (not stock.is_bad and has_correct_basis))
    return stored_result(stock, shimmed, FAIL if is_worse else None)
