"""What is remembered of a file or a folder, to notice later that it has changed."""

import os
import re
from os import stat  # Taken before the witness replaces it.
from stat import S_ISDIR

_OF_TOOLS = re.compile(r"__pycache__|\.(git|hypothesis|nox|tox|venv|DS_Store|\w+_cache|coverage.*|.*\.sw.)")


def state(path: str) -> list[int] | None:
    try:
        status = stat(path)
    except OSError:
        return None
    # Copying and unpacking keep a file's mtime, and nothing keeps its ctime.
    return [] if S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def listing(folder: str, *, only_tests: bool = False) -> list[str]:
    """`only_tests` leaves out the files that pytest does not collect, such as a command's outputs."""
    try:
        names = sorted(name for name in os.listdir(folder) if not _OF_TOOLS.fullmatch(name))
    except OSError:
        return []
    if not only_tests:
        return names
    visible = (name for name in names if not name.startswith("."))
    return [name for name in visible if name.endswith(".py") or state(f"{folder}/{name}") == []]


def is_there(path: str) -> bool:
    return state(path) is not None


def found_by(use: str, path: str) -> object:
    """What a command finds when it has read, listed, collected or looked for a path."""
    if use == "looked":
        return is_there(path)
    if use in ("listed", "collected"):
        return listing(path, only_tests=use == "collected")
    return state(path)
