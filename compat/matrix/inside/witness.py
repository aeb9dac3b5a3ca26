"""Notes which files a user's command reads: whether it imported transformers at all, and what its result rests on."""

import json
import os
import site
import sys
from contextlib import suppress
from typing import Any

from ..system.traces import listing, state

# They list folders in search of modules, which are noted as they are read. The last is the witness's own look.
_SEARCHERS = ("importlib", "_frozen_importlib", "_pytest", "pkgutil", listing.__module__)

# Kept from the start, because tests clear their variables.
_watched_log: list[str] = []


def _log() -> str:
    return _watched_log[0] if _watched_log else os.environ.get("KVCOMPAT_WITNESS", os.devnull)


def note(event: str, **fields: object) -> None:
    line = json.dumps({"event": event, **fields})
    # Opened each time, because programs close descriptors that they do not know.
    log = os.open(_log(), os.O_WRONLY | os.O_APPEND)
    os.write(log, f"\n{line}\n".encode())
    os.close(log)


def watch(project_folders: list[str], unwatched: list[str], homes: list[str]) -> None:
    """Within `homes`, the folders that the command lists are noted too."""
    if _watched_log:  # A virtual environment runs its .pth files twice.
        return
    _watched_log.append(_log())
    _put_first(project_folders)
    ignored = (*unwatched, sys.base_prefix + "/lib/", "/dev/", "/proc/", "/sys/")
    seen: set[tuple[str, str]] = set()

    def note_once(event: str, path: str) -> None:
        if (event, path) not in seen and (path.endswith("/transformers/__init__.py") or not path.startswith(ignored)):
            seen.add((event, path))
            note(event, path=path, state=listing(path) if event == "listed" else state(path))

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "import", "ctypes.dlopen", "os.listdir", "os.scandir"):
            return
        given = arguments[1 if event == "import" else 0]  # Only an extension module is imported with a path.
        if not isinstance(given, str | bytes | os.PathLike):
            return
        with suppress(OSError, TypeError, ValueError):  # The program's own call will fail in the same way.
            path = os.path.abspath(os.fsdecode(given))
            if event.startswith("os."):
                caller = sys._getframe(1).f_globals.get("__name__", "")
                if f"{path}/".startswith(tuple(homes)) and not caller.startswith(_SEARCHERS):
                    note_once("listed", path)
            elif not (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                note_once("read", _source(path))
            elif "/__pycache__/" not in path:
                note_once("wrote", path)

    sys.addaudithook(on_event)


def _put_first(folders: list[str]) -> None:
    """A requirement may bring a published copy of the project, which must not stand in for the user's code."""
    count = len(sys.path)
    for folder in folders:
        site.addsitedir(folder)
    added, sys.path[count:] = sys.path[count:], []
    first = next((index for index, entry in enumerate(sys.path) if entry.startswith(f"{sys.prefix}/")), count)
    sys.path[first:first] = added


def _source(path: str) -> str:
    folder, is_bytecode, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if is_bytecode else path
