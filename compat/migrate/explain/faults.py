"""Knows the errors that come from a fault of some releases, and not from a change."""

import re
from functools import cache
from typing import NamedTuple

from ...matrix.record.expectations import Fault, read_expectations
from ...matrix.record.snapshot import Snapshot
from ..advice import Advice
from ..history import load_history
from ..timeline import any_of

_OTHER_RELEASE = "Use another release. `kvcompat report` lists the faults of each."


class _Symptom(NamedTuple):
    message: str
    code: str  # In any frame of the traceback.
    faults: str  # Their names in the suite's tables, which have the releases.
    title: str
    fix: str = _OTHER_RELEASE


_SYMPTOMS = [
    _Symptom(
        r"too many values to unpack \(expected 4",
        r"unpad_input\(",
        "flash-unpads-four-values",
        "From flash-attn 2.7, `unpad_input` returns five values",
        "In your own code, take `unpad_input(...)[:4]`. If the line is in transformers, use another release.",
    ),
    _Symptom(
        r"illegal memory access",
        r"varlen_fwd|flash_attn_varlen_func",
        "flash-(reads|writes)-past-.*",
        "The kernel may have been given lengths that do not fit its tensors, as some releases do with a filled cache",
        "Run the call inside `kvcompat.fa2.guard()`, which names a wrong argument. If transformers made it, use "
        "another release.",
    ),
    _Symptom(
        r"name 'prepare_fa_kwargs_from_position_ids' is not defined",
        "",
        "flash-generate-raises",
        "`generate` under FlashAttention-2 lacks an import",
    ),
    _Symptom(
        r"'NoneType' object has no attribute 'to'",
        r"s_aux\.to\(",
        "flash-wrapper-needs-sinks",
        "FlashAttention-2 expects every model to have attention sinks",
    ),
]


def known_fault(message: str, code: str) -> tuple[Advice, int] | None:
    """Return what to tell, and the releases that do not have the fault."""
    for symptom in _SYMPTOMS:
        if re.search(symptom.message, message) and re.search(symptom.code, code):
            timeline, faults = load_history().timeline, _recorded()
            faulty = any_of(timeline.spanning(f.releases) for f in faults if re.fullmatch(symptom.faults, f.name))
            return Advice("", symptom.title, symptom.fix), timeline.all & ~faulty
    return None


@cache
def _recorded() -> tuple[Fault, ...]:
    return read_expectations(Snapshot.take()).faults
