"""Leaves a cache as it was when an operation fails half way."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def undone_on_error(cache: Any) -> Iterator[None]:
    """Restore the attributes of the cache and its layers. Tensors changed in place stay changed."""
    state = vars(cache)
    owners = [cache, *state.get("layers", ()), state.get("cache_processor")]
    namespaces = [vars(owner) for owner in owners if hasattr(owner, "__dict__")]
    members = [value for namespace in namespaces for value in namespace.values() if isinstance(value, (list, dict))]
    saved: list[tuple[Any, Any]] = [(container, container.copy()) for container in (*namespaces, *members)]
    try:
        yield
    except BaseException:
        for container, content in saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(content)
        raise
