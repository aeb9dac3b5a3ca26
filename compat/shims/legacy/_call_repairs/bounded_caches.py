"""Old code that overfills a cache with a maximum length would get other positions than it did, so it is refused."""

from typing import Any

from ..._caches.list_cache import ListCache
from ..._release import MINOR
from ...port import _bounded
from ...port._refusals import refusal
from .._inspection.age import Age, age
from .._inspection.callers import old_callers
from .._state import passes

_LATER_CODE = ' If the code is for 4.43 or later, or for this release, say so, as in legacy.enable(written_for="4.44").'


def refuse_an_overflow(cache: Any, inputs: dict[str, Any]) -> None:
    generating = passes.generation.get()
    has_own_helper = generating.has_old_helper if generating else None
    reason = _bounded.overflow(cache, passes.new_tokens(inputs), inputs, has_own_helper=has_own_helper)
    if reason is None or isinstance(cache, ListCache) or (frame := next(old_callers(), None)) is None:
        return
    if (found := age(frame, min((MINOR[0], MINOR[1]), _bounded.SETTLED_IN))) is not Age.NEW:
        advice = _bounded.INSTEAD + (_LATER_CODE if found is Age.UNKNOWN else "")
        raise refusal(f"{type(cache).__name__} drops tokens: {reason}", advice)
