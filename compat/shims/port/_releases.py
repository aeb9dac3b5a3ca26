"""The release that code was written for, and the form in which an adapter is given it."""

import functools
import re
from collections.abc import Callable
from typing import Any

Minor = tuple[int, int]
CACHE_POSITION_SINCE = 4, 38  # Llama got `cache_position`, and with it other masks and another use of its cache.


def minor_of(text: str) -> Minor:
    # As a number, 4.40 would be 4.4.
    if not isinstance(text, str) or not (found := re.fullmatch(r"v?([3-9])\.(\d{1,3})(\.\w+)*", text.strip())):
        raise ValueError(f'written_for takes a release of transformers as text, such as "4.37", not {text!r}')
    return int(found[1]), int(found[2])


def decorator_for(adapter: Callable[..., Any]) -> Callable[..., Any]:
    """Let `adapter(function, written_for)` also be written `@adapter(written_for=...)`."""

    @functools.wraps(adapter)
    def either_form(function: Any = None, written_for: Any = None) -> Any:
        minor_of(written_for)
        return (
            functools.partial(adapter, written_for=written_for) if function is None else adapter(function, written_for)
        )

    return either_form


def named_like(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Take over the name, which pickle needs, and not the signature, by which transformers chooses what to pass."""

    def name(wrapper: Any) -> Any:
        del functools.update_wrapper(
            wrapper, function, ("__module__", "__name__", "__qualname__", "__doc__")
        ).__wrapped__
        return wrapper

    return name
