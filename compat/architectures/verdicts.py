"""Runs every check on one model, with and without the shims, and says what each result means."""

import dis
import re
from collections.abc import Callable
from typing import NamedTuple

from ..shims._errors import RollbackError, UnsupportedCacheError
from . import batches, generating, lengths, loops, repeating
from .compressing import compress
from .flash import flash
from .outcomes import FAIL, AbsentError, InconclusiveError, Kind, Outcome, StoredResult, UnluckySeedError, stored_result
from .sides import GivenCacheSide, ShimmedSide, StockSide
from .subject import FLOAT16_TOLERANCE, QUANTIZED_TOLERANCE, TOLERANCE, Subject, describe_error
from .windows import window


class Check(NamedTuple):
    measure: Callable[..., float]
    is_generating: bool = False
    tolerance: float = TOLERANCE
    has_shims: bool = True  # Otherwise no shim takes part, so one result stands for both sides.


CACHE_CHECKS = {
    "decode": Check(loops.decode),
    "continuation": Check(loops.continuation),
    "greedy": Check(generating.greedy, is_generating=True),
    "padding": Check(generating.padding, is_generating=True),
    "beam": Check(generating.beam, is_generating=True),
    "second-generate": Check(generating.second_generate, is_generating=True),
    "assisted": Check(generating.assisted, is_generating=True),
    "static": Check(generating.static, is_generating=True),
    "quantized": Check(generating.quantized, is_generating=True, tolerance=QUANTIZED_TOLERANCE),
    "flash": Check(flash, is_generating=True, tolerance=FLOAT16_TOLERANCE),
    "reorder": Check(loops.reorder),
    "reset": Check(loops.reset),
    "copy": Check(loops.copy),
    "truncate": Check(loops.truncate),
    "eviction": Check(loops.eviction),
    "compress": Check(compress),
}
# In this order, since the last three may leave the model changed.
CHECKS = {
    **CACHE_CHECKS,
    "default-attention": Check(batches.default_attention, has_shims=False),
    "batch": Check(batches.unpadded, has_shims=False),
    "padded-batch": Check(batches.padded_batch, has_shims=False),
    "padded-row": Check(batches.padded_row, has_shims=False),
    "window": Check(window, has_shims=False),
    "after-longer-call": Check(repeating.after_longer_call, has_shims=False),
    "long-context": Check(lengths.long_context, is_generating=True),
    "after-generate-batch": Check(repeating.after_generate_batch, has_shims=False),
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
    check: Check, side: StockSide, refusals: tuple[type[Exception], ...] = REFUSALS, **options: object
) -> Outcome:
    side.subject.forget()
    try:
        error = check.measure(side, **options)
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


def _judged(check: Check, side: StockSide) -> Outcome:
    outcome = attempt(check, side)
    if outcome.kind is Kind.WRONG and check.tolerance > TOLERANCE and side.subject.rounding_error > 0.1:
        return Outcome(Kind.UNKNOWN, "rounding alone moves this model's logits too far")
    if check.is_generating and outcome.is_bad:
        control = attempt(check, StockSide(side.subject), use_cache=False, cache_implementation=None)
        is_alike = (control.kind, control.reason) == (outcome.kind, outcome.reason)
        if is_alike and outcome.kind is Kind.WRONG:
            return outcome._replace(reason="wrong logits, with or without a cache")
        if is_alike:  # The check itself may be calling the model in a way that it does not take.
            return Outcome(Kind.UNKNOWN, f"it raises without a cache too: {outcome.reason}")
    return outcome


def _both_sides(check: Check, subject: Subject) -> list[Outcome]:
    stock = _judged(check, StockSide(subject))
    shimmed = _judged(check, ShimmedSide(subject)) if check.has_shims else stock
    if stock.kind is Kind.CORRECT and shimmed.kind is Kind.ERROR and check.is_generating:
        given = attempt(check, GivenCacheSide(subject))
        if given.reason == shimmed.reason:
            stock = given._replace(reason=f"given a cache, {given.reason}")
    return [stock, shimmed]


def check_model(subject: Subject) -> dict[str, StoredResult]:
    """Give each check's result. An exception counts only if other weights and tokens give one too."""
    found = {name: _both_sides(check, subject) for name, check in CHECKS.items()}
    unconfirmed = [name for name in CACHE_CHECKS if any(map(_needs_second_seed, found[name]))]
    if unconfirmed:
        subject = subject.with_seed(1)
    for name in unconfirmed:
        found[name] = list(map(_confirmed, found[name], _both_sides(CHECKS[name], subject)))
    has_correct_basis = not any(found[name][0].is_bad for name in ("decode", "greedy"))
    return {name: _compare(check, *found[name], has_correct_basis=has_correct_basis) for name, check in CHECKS.items()}


def check_stock(name: str, subject: Subject) -> StoredResult:
    stock = _judged(CHECKS[name], StockSide(subject))
    return stored_result(
        stock, Outcome(Kind.UNKNOWN, "variants run without the shims") if CHECKS[name].has_shims else stock
    )


def _needs_second_seed(outcome: Outcome) -> bool:
    return outcome.kind is Kind.ERROR or outcome.raised is UnluckySeedError


def _confirmed(first: Outcome, second: Outcome) -> Outcome:
    if wrong := next((outcome for outcome in (first, second) if outcome.kind is Kind.WRONG), None):
        return wrong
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
