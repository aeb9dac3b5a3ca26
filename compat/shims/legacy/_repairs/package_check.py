"""From 5.3 `_is_package_available` always returns a pair, which is always true."""

import sys
from typing import Any

from transformers.utils import import_utils

from .._inspection.callers import adapter_of, is_old, note_caller
from .._state.mode import MODE


class _Availability(tuple[Any, ...]):
    """A pair for code that expects one, and otherwise its first item."""

    def __bool__(self) -> bool:
        return bool(self[0])

    def __eq__(self, other: object) -> bool:
        return bool(self) == other if isinstance(other, bool) else tuple(self) == other

    __hash__ = tuple.__hash__


def install() -> None:
    is_available = import_utils._is_package_available

    @adapter_of(is_available)
    def answer(pkg_name: str, return_version: bool = False) -> Any:
        found, frame = is_available(pkg_name, return_version), sys._getframe(1)
        if MODE.is_on and isinstance(found, tuple) and not return_version and is_old(frame):
            note_caller("_is_package_available")
            MODE.note_repair("package-available", frame)
            return _Availability(found)
        return found

    if isinstance(is_available("torch"), tuple):
        MODE.patch(import_utils, "_is_package_available", answer)
