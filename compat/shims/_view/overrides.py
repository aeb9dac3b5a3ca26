"""Respects subclasses that keep more than keys and values."""

from collections.abc import Callable
from typing import Any

from .._errors import unsupported
from .._probes import is_running
from .._storage.base import Storage, other_tensors
from .._storage.lineage import original_class, overrides
from .._storage.own import OwnStorage


def own_method(storage: Storage, name: str) -> Callable[..., Any] | None:
    """Return the subclass's version of a whole-cache operation, or None if the view should do it.

    Raises if neither could do it rightly.
    """
    cache = storage.cache
    storage.check_writable()
    (storage.check_whole_cache if name == "crop" else storage.check_other_state)(f"{name}()")
    if isinstance(storage, OwnStorage):
        return None
    if overrides(cache, name):
        method: Callable[..., Any] = getattr(original_class(cache), name).__get__(cache)
        # The override may itself be written with a view.
        return None if is_running(method, cache) else method
    if names := other_tensors(cache, storage.known_state):
        raise unsupported(cache, f"it also holds `{names[0]}`, so it needs a {name}() of its own")
    return None


def check_only_keys_and_values(storage: Storage, operation: str) -> None:
    storage.check_whole_cache(operation)
    if names := other_tensors(storage.cache, storage.known_state):
        raise unsupported(storage.cache, f"{operation} would leave `{names[0]}` behind")


def check_own_length(storage: Storage, seen: int, name: str) -> None:
    """Catch a subclass whose own counter was left behind."""
    cache = storage.cache
    if isinstance(storage, OwnStorage) or not overrides(cache, "get_seq_length"):
        return
    try:
        length = int(cache.get_seq_length())
    except IndexError:  # Some overrides assume a filled cache.
        length = 0
    if length not in (seen, storage.stored(0)) and not is_running(getattr(original_class(cache), name, None), cache):
        raise unsupported(cache, f"it would go on counting {length} tokens, so it needs a {name}() of its own")
