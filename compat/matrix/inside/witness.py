"""Starts the witnesses in every Python of a user's command."""

import site
import sys

from ..system.traces import listing, state
from .deprecation_witness import watch_deprecations
from .exit_witness import watch_exit
from .file_witness import FileWitness
from .notes import note
from .unittest_witness import watch_unittest

__all__ = ["listing", "note", "state", "watch"]

_started: list[bool] = []


def watch(project_folders: list[str], unwatched: list[str], homes: list[str]) -> None:
    """Within `homes`, the files that the command looks for and finds are noted too."""
    if _started:  # A virtual environment runs its .pth files twice.
        return
    _started.append(True)
    put_first(project_folders)
    libraries = (*unwatched, sys.base_prefix + "/lib/")
    watch_exit()
    watch_unittest()
    watch_deprecations(tuple(f"{folder}/" for folder in project_folders), libraries)
    FileWitness((*libraries, "/dev/", "/proc/", "/sys/"), tuple(homes)).start()


def put_first(folders: list[str]) -> None:
    """A requirement may bring a published copy of the project, which must not stand in for the user's code."""
    count = len(sys.path)
    for folder in folders:
        site.addsitedir(folder)
    added, sys.path[count:] = sys.path[count:], []
    first = next((index for index, entry in enumerate(sys.path) if entry.startswith(f"{sys.prefix}/")), count)
    sys.path[first:first] = added
