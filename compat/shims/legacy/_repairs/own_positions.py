"""From 5.2 `generate` passes `position_ids`. An older helper takes those for the user's, or throws them away."""

from typing import Any

from .. import _passes
from .._callers import old_words
from .._mode import MODE
from .._written_for import written_for

_SIGNS_OF_NEWER_CODE = {"prepare_inputs_for_generation", "next_sequence_length", "is_first_iteration"}


def withhold(kwargs: dict[str, Any], helper: Any, running: _passes.Generation) -> None:
    if not running.made_positions or kwargs.get("position_ids") is None:
        return
    used = old_words(helper)
    counts = "cumsum" in used or written_for(type(running.model)).counts_its_own_positions
    if counts and used.isdisjoint(_SIGNS_OF_NEWER_CODE):
        MODE.note_repair("generate-positions", helper)
        del kwargs["position_ids"]
