"""Starts the monitors in every Python of a user's command."""

import site
import sys

from .deprecation_monitor import watch_deprecations
from .exit_monitor import watch_exit
from .import_monitor import watch_imports
from .recorder import start_recorder
from .unittest_monitor import watch_unittest

_started: list[bool] = []


def watch(project_folders: list[str], library_folders: list[str]) -> None:
    if _started:  # A virtual environment runs its .pth files twice.
        return
    _started.append(True)
    put_first(project_folders)
    libraries = (*library_folders, sys.base_prefix + "/lib/")
    watch_exit()
    watch_unittest()
    watch_deprecations(tuple(f"{folder}/" for folder in project_folders), libraries)
    watch_imports(libraries)
    start_recorder()


def put_first(folders: list[str]) -> None:
    """A requirement may bring a published copy of the project, which must not stand in for the user's code."""
    count = len(sys.path)
    for folder in folders:
        site.addsitedir(folder)
    added, sys.path[count:] = sys.path[count:], []
    first = next((index for index, entry in enumerate(sys.path) if entry.startswith(f"{sys.prefix}/")), count)
    sys.path[first:first] = added
