"""Starts the witnesses in every Python of a user's command."""

import os
import site
import sys
import traceback
from typing import Any

from ..system.traces import listing, state
from .deprecation_witness import watch_deprecations
from .file_witness import FileWitness
from .notes import MAX_TEXT, note
from .unittest_witness import watch_unittest

__all__ = ["listing", "note", "state", "watch"]

_INSIDE_PYTHON = "KVCOMPAT_INSIDE_PYTHON"

_started: list[bool] = []


def watch(project_folders: list[str], unwatched: list[str], homes: list[str]) -> None:
    """Within `homes`, the folders that the command lists are noted too."""
    if _started:  # A virtual environment runs its .pth files twice.
        return
    _started.append(True)
    put_first(project_folders)
    libraries = (*unwatched, sys.base_prefix + "/lib/")
    watch_unittest()
    watch_deprecations(tuple(f"{folder}/" for folder in project_folders), libraries)
    FileWitness((*libraries, "/dev/", "/proc/", "/sys/"), tuple(homes)).start()
    # A Python that another one started may be meant to fail, and its parent sees that.
    if _INSIDE_PYTHON not in os.environ:
        os.environ[_INSIDE_PYTHON] = "1"
        sys.addaudithook(_note_uncaught)


def _note_uncaught(event: str, arguments: tuple[Any, ...]) -> None:
    """A pipe hides the exit status."""
    if event == "sys.excepthook" and "transformers" in sys.modules:
        note("raised", text="".join(traceback.format_exception(*arguments[1:]))[-MAX_TEXT:])


def put_first(folders: list[str]) -> None:
    """A requirement may bring a published copy of the project, which must not stand in for the user's code."""
    count = len(sys.path)
    for folder in folders:
        site.addsitedir(folder)
    added, sys.path[count:] = sys.path[count:], []
    first = next((index for index, entry in enumerate(sys.path) if entry.startswith(f"{sys.prefix}/")), count)
    sys.path[first:first] = added
