"""What is remembered of a file or a folder, to notice later that it has changed."""

import os


def state(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Copying and unpacking keep a file's mtime, and nothing keeps its ctime.
    return [] if os.path.isdir(path) else [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def listing(folder: str, *, only_tests: bool = False) -> list[str]:
    """`only_tests` leaves out the files that pytest does not collect, such as a command's outputs."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "__pycache__")))
    except OSError:
        return []
    return [name for name in names if not only_tests or name.endswith(".py") or os.path.isdir(f"{folder}/{name}")]
