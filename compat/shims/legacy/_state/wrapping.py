"""Puts a function in front of one of transformers, until legacy mode is switched off."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .mode import MODE


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the function that was there, and then that function's arguments."""
    member = inspect.getattr_static(owner, name)
    kind = type(member) if isinstance(member, (classmethod, staticmethod)) else None
    stock = member.__func__ if kind else member

    @functools.wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(stock, *args, **kwargs) if MODE.is_on else stock(*args, **kwargs)

    MODE.patch(owner, name, kind(wrapper) if kind else wrapper)
