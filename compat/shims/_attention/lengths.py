"""Finds the cache of a call, and checks that every model that asks for its length is hooked."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedModel

from .._errors import unsupported
from .._find import find_cache
from .._patching import held_by_anyone
from .._probes import running_modules
from .._storage.base import Storage
from .._view import history
from .._view.view import view


def cache_among(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """GPT-NeoX's layers and others have names of their own for it. A tuple cannot be evicted from."""
    cache = find_cache((*args, *kwargs.values()), kwargs)
    return None if isinstance(cache, (tuple, list)) else cache


def storage_among(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Storage | None:
    if (cache := cache_among(args, kwargs)) is None:
        return None
    history.bring_up_to_date(storage := view(cache)._storage)
    return storage


def check_owners_are_hooked(decoder: Any) -> None:
    """A model around the decoder may have made its positions or mask, from the stored tokens alone."""
    for owner, _ in running_modules():
        is_hooked = held_by_anyone([("outer", id(owner))])
        if isinstance(owner, PreTrainedModel) and not is_hooked and decoder in owner.modules():
            raise unsupported(owner, "it may count the stored tokens; give compress() this model, and not a part of it")
