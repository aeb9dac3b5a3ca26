"""Notes the deprecation warnings of transformers, each with the user's line that led to it."""

import functools
import logging
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from .notes import note

_ANNOUNCES_AN_END = re.compile(r"(?i)deprecat|will be removed")
# Calls go through these without being theirs.
_PASSED_THROUGH = ("torch", "logging", "warnings", "_py_warnings", "contextlib", "functools", "typing_extensions")
_IMPORTERS = ("importlib", "_frozen_importlib", "_frozen_importlib_external")


def watch_deprecations(project_folders: tuple[str, ...], libraries: tuple[str, ...]) -> None:
    show, make_record = warnings._showwarnmsg, logging.getLogRecordFactory()  # type: ignore[attr-defined]
    seen: set[tuple[str, int, str]] = set()

    def consider(message: str) -> None:
        frame = _caller_of_transformers(sys._getframe(2)) if _ANNOUNCES_AN_END.search(message) else None
        if frame is None:
            return
        path, line = frame.f_code.co_filename, frame.f_lineno
        is_users = path.startswith(project_folders) or not path.startswith(libraries)
        if is_users and (path, line, message) not in seen:
            seen.add((path, line, message))
            note("deprecation", path=path, line=line, message=" ".join(message.split())[:1000])

    def on_warning(warning: warnings.WarningMessage) -> None:
        consider(str(warning.message))
        show(warning)

    def on_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.name and record.name.startswith("transformers") and record.levelno == logging.WARNING:
            message = str(record.msg)
            with suppress(TypeError, ValueError):  # Some releases pass a warning's class as an argument.
                message = record.getMessage()
            consider(message)
            _hear_repeats(consider)
        return record

    # pytest replaces `showwarning`, and leaves this alone.
    warnings._showwarnmsg = on_warning  # type: ignore[attr-defined]
    logging.setLogRecordFactory(on_record)


def _hear_repeats(consider: Callable[[str], None]) -> None:
    """transformers gives loggers a `warning_once`, which would hide each further line with the same warning."""
    once: Any = getattr(logging.Logger, "warning_once", None)
    if once is None or hasattr(once, "is_heard"):
        return

    @functools.wraps(once)
    def heard(logger: logging.Logger, *arguments: Any, **keywords: Any) -> Any:
        if arguments and logger.name.startswith("transformers") and logger.isEnabledFor(logging.WARNING):
            consider(_formatted(*arguments))
        return once(logger, *arguments, **keywords)

    vars(heard).update(is_heard=True, cache_clear=getattr(once, "cache_clear", None))
    logging.Logger.warning_once = heard  # type: ignore[attr-defined]


def _formatted(message: object, *arguments: object) -> str:
    with suppress(TypeError, ValueError):
        return str(message) % arguments
    return str(message)


def _caller_of_transformers(frame: FrameType | None) -> FrameType | None:
    """None if the warning is not from transformers, or is about one of its modules importing another."""
    is_inside, modules = False, 0
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "transformers":
            is_inside = True
            modules += frame.f_code.co_name == "<module>"
        elif not is_inside and package == "torch":
            return None
        elif package not in (*_PASSED_THROUGH, *_IMPORTERS):
            return frame if is_inside and modules <= 1 else None
        frame = frame.f_back
    return None
