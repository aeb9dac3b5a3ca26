"""Attention used to return the cache that it had last named, which in some models is one half of the whole."""

import functools
import inspect
from typing import Any

from ..._find import KEYWORDS
from ..._probes import assigns
from ..._storage.lineage import halves
from .._inspection.callers import caller
from .._state.mode import MODE


@functools.cache
def _renames_its_cache(cls: Any) -> bool:
    stock = next((kind for kind in cls.__mro__ if kind.__module__.startswith("transformers.models.")), None)
    if stock is None or not cls.__name__.endswith("Attention"):
        return False
    return assigns(inspect.unwrap(stock.forward), KEYWORDS)


def as_returned(module: Any, cache: Any, inputs: dict[str, Any]) -> Any:
    if cache is None or (both := halves(cache)) is None or not _renames_its_cache(module.__class__):
        return cache
    MODE.note_repair("attention-result", caller())
    return both[inputs.get("key_value_states") is not None]
