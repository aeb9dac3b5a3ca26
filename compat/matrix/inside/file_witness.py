"""Notes which files a command reads or looks for: whether it imported transformers, and what its result rests on."""

import os
import pathlib
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..system import traces
from .notes import note

# They list folders in search of modules, which are noted as they are read. The last is the witness's own look.
_SEARCHERS = ("importlib", "_frozen_importlib", "_pytest", "pkgutil", traces.__name__)
_EVENTS = frozenset(("open", "import", "ctypes.dlopen", "os.listdir", "os.scandir", "os.mkdir", "os.rename"))
_LOOKS = ("stat", "lstat", "access")


class FileWitness:
    def __init__(self, ignored: tuple[str, ...], homes: tuple[str, ...]) -> None:
        self._ignored, self._homes = ignored, homes
        self._temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        self._seen: set[tuple[str, str]] = set()

    def start(self) -> None:
        sys.addaudithook(self._on_event)
        sys.meta_path.append(self)
        for name in _LOOKS:  # These raise no audit event.
            look = _Look(getattr(os, name), self._looked)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
                if getattr(os, name) in able:
                    able.add(look)
            setattr(os, name, look)
        if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 keeps the function there.
            accessor.stat = os.stat

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        """The last finder hears only of modules that are missing."""
        for folder in path or sys.path:
            for ending in ("", ".py"):
                self._looked(f"{folder or '.'}/{name.rpartition('.')[2]}{ending}")

    def _looked(self, given: Any) -> None:
        with suppress(OSError, TypeError, ValueError):  # The program's own call will fail in the same way.
            path = os.path.abspath(os.fsdecode(given))
            if path.startswith(self._ignored) or "/__pycache__" in path or ("looked", path) in self._seen:
                return
            # Elsewhere, what is there is mostly a temporary file.
            if path.startswith(self._homes) or not traces.is_there(path):
                self._note_once("looked", path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        # Only an extension module is imported with a path.
        given = arguments[1 if event in ("import", "os.rename") else 0]
        if not isinstance(given, str | bytes | os.PathLike):
            return
        with suppress(OSError, TypeError, ValueError):
            path = os.path.abspath(os.fsdecode(given))
            if event in ("os.listdir", "os.scandir"):
                caller = sys._getframe(1).f_globals.get("__name__", "")
                if path != self._temporary and not caller.startswith(_SEARCHERS):
                    self._note_once("listed", path)
            elif not (event.startswith("os.") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
                self._note_once("read", _source(path))
            elif "/__pycache__" not in path:
                self._note_once("wrote", path)

    def _note_once(self, use: str, path: str) -> None:
        is_wanted = path.endswith("/transformers/__init__.py") or not path.startswith(self._ignored)
        if is_wanted and (use, path) not in self._seen:
            self._seen.add((use, path))
            note(use, path=path, state=traces.found_by(use, path))


class _Look:
    """Stands in for `os.stat`. A plain function would turn into a method where a class holds it."""

    def __init__(self, original: Callable[..., Any], on_look: Callable[[Any], None]) -> None:
        self.__wrapped__, self.__name__, self._on_look = original, original.__name__, on_look

    def __call__(self, path: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            self._on_look(path)
        return self.__wrapped__(path, *arguments, **keywords)


def _source(path: str) -> str:
    folder, is_bytecode, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if is_bytecode else path
