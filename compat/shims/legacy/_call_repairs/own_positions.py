"""From 5.2 `generate` passes `position_ids`. An older helper takes those for the user's, or throws them away."""

from typing import Any

from .._inspection.callers import old_words
from .._inspection.written_for import written_for
from .._state import passes
from .._state.mode import MODE

_SIGNS_OF_NEWER_CODE = {"prepare_inputs_for_generation", "next_sequence_length", "is_first_iteration"}


def withhold(kwargs: dict[str, Any], helper: Any, running: passes.Generation) -> None:
    if not running.made_positions or kwargs.get("position_ids") is None:
        return
    used = old_words(helper)
    counts = "cumsum" in used or written_for(type(running.model)).counts_its_own_positions
    if counts and used.isdisjoint(_SIGNS_OF_NEWER_CODE):
        MODE.note_repair("generate-positions", helper)
        del kwargs["position_ids"]
