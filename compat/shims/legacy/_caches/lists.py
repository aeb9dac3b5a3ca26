"""Gives every cache `key_cache`, `value_cache` and the token counter."""

from transformers.cache_utils import Cache

from ...port._lists import HAS_LAYERS, LISTS_AND_COUNTERS, forget_assigned_lists, in_step_with_the_lists
from .._inspection.restoring import restore
from .._state.mode import MODE
from .._state.wrapping import wrap


def install() -> None:
    restore(Cache, **LISTS_AND_COUNTERS)
    if HAS_LAYERS:
        MODE.on_exit(forget_assigned_lists)
        for method in ("update", "get_seq_length", "reorder_cache"):
            wrap(Cache, method, in_step_with_the_lists)
