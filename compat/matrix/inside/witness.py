"""Notes which files a user's command reads: whether it imported transformers at all, and what its result rests on."""

import json
import os
import site
import sys
from typing import Any

_watching: list[bool] = []


def note(event: str, **fields: object) -> None:
    line = json.dumps({"event": event, "pid": os.getpid(), **fields})
    # Opened each time, because programs close descriptors that they do not know.
    log = os.open(os.environ.get("KVCOMPAT_WITNESS", os.devnull), os.O_WRONLY | os.O_APPEND)
    os.write(log, f"\n{line}\n".encode())
    os.close(log)


def watch(project_folders: list[str], unwatched: list[str]) -> None:
    if _watching:  # A virtual environment runs its .pth files twice.
        return
    _watching.append(True)
    for folder in project_folders:
        site.addsitedir(folder)
    ignored, seen = (*unwatched, sys.base_prefix + "/lib/", "/dev/", "/proc/", "/sys/"), set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        try:
            path, writes = os.path.abspath(os.fsdecode(arguments[0])), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if "/__pycache__/" in path:
                if writes:
                    return
                folder, _, name = path.rpartition("/__pycache__/")
                path = f"{folder}/{name.partition('.')[0]}.py"
            is_transformers = path.endswith("/transformers/__init__.py")
            if (is_transformers or not path.startswith(ignored)) and (path, writes) not in seen:
                seen.add((path, writes))
                note("wrote" if writes else "read", path=path, state=state(path))
        except (OSError, TypeError, ValueError):
            pass  # The program's own call will fail in the same way.

    sys.addaudithook(on_event)


def state(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [] if os.path.isdir(path) else [status.st_size, status.st_mtime_ns]
