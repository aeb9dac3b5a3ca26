"""Knows the errors that come from a bug of some releases, and not from a change."""

import re
from functools import cache
from typing import NamedTuple

from ...matrix.record.expectations import UpstreamBug, read_expectations
from ...matrix.record.source_bundle import SourceBundle
from ..changes.advice import Advice
from ..history.api import load_history
from ..history.timeline import any_of
from .tracebacks import Failure

_IN_TRANSFORMERS = re.compile(r"[/\\]transformers[/\\]")
_OTHER_RELEASE = "Use another release. `kvcompat report --format table` lists the bugs of each."


class _Symptom(NamedTuple):
    message: str
    code: str  # In any frame of the traceback.
    bugs: str  # Their names in the suite's tables, which have the releases.
    title: str
    fix: str = _OTHER_RELEASE
    may_be_copied: bool = False  # Model files copy the line with the bug.


_SYMPTOMS = [
    _Symptom(
        r"too many values to unpack \(expected 4",
        r"unpad_input\(",
        "flash-unpads-four-values",
        "From flash-attn 2.7, `unpad_input` returns five values",
        "In your own code, take `unpad_input(...)[:4]`. If the line is in transformers, use another release.",
        may_be_copied=True,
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


def known_bug(failure: Failure) -> tuple[Advice, int] | None:
    """Return what to tell, and the releases that do not have the bug."""
    for symptom in _SYMPTOMS:
        frames = [frame for frame in failure.frames if re.search(symptom.code, frame.code)]
        if not re.search(symptom.message, str(failure)) or (symptom.code and not frames):
            continue
        advice, timeline = Advice("", symptom.title, symptom.fix), load_history().timeline
        suspects = frames if symptom.may_be_copied else failure.frames
        if not failure.frames or any(_IN_TRANSFORMERS.search(frame.path) for frame in suspects):
            buggy = any_of(timeline.spanning(f.releases) for f in _recorded() if re.fullmatch(symptom.bugs, f.name))
            return advice, timeline.all & ~buggy
        if symptom.may_be_copied:
            return advice, 0  # No release fixes the user's own line.
    return None


@cache
def _recorded() -> tuple[UpstreamBug, ...]:
    return read_expectations(SourceBundle.take().files).bugs
