"""Notes how each Python ends, which a pipe or `make` may hide."""

import atexit
import builtins
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .notes import LOG, MAX_TEXT, note

_INSIDE_PYTHON = "KVCOMPAT_INSIDE_PYTHON"


def watch_exit() -> None:
    is_quiet = False
    with suppress(OSError):
        is_quiet = os.path.samestat(os.fstat(2), Path(os.devnull).stat())
    note("started", is_nested=_INSIDE_PYTHON in os.environ, is_inline="-c" in sys.orig_argv[:3], is_quiet=is_quiet)
    os.environ[_INSIDE_PYTHON] = "1"
    exit_at_once = os._exit

    def noted_exit(status: int) -> NoReturn:
        with suppress(OSError):
            note("ended", status=status)
        exit_at_once(status)

    os._exit = noted_exit
    sys.addaudithook(_on_event)
    statuses = [0]
    atexit.register(lambda: note("ended", status=statuses[-1]))
    try:
        _write_status_at_exit()
    except (ImportError, AttributeError):
        _hear_system_exit(statuses.append)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "sys.excepthook":
        note("uncaught", text="".join(traceback.format_exception(*arguments[1:]))[-MAX_TEXT:])
    elif event == "os.exec":
        note("ended", status=0)


def _write_status_at_exit() -> None:
    """Python tells no hook its exit status. glibc does, after Python has gone: it calls `fputc(status, file)`."""
    import ctypes

    libc = ctypes.CDLL(None)
    on_exit, libc.fopen.restype = libc.on_exit, ctypes.c_void_p
    if file := libc.fopen(os.fsencode(f"{LOG}.{os.getpid()}"), b"ae"):
        on_exit(libc.fputc, ctypes.c_void_p(file))


def _hear_system_exit(on_status: Callable[[int], None]) -> None:
    """For macOS and musl. A SystemExit that ends Python is the one whose code is read with no frame left."""

    class SystemExit(builtins.SystemExit):
        __module__, __qualname__ = "builtins", "SystemExit"

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name == "code" and sys._getframe().f_back is None:
                on_status(value & 0xFF if isinstance(value, int) else int(value is not None))
            return value

    def exit_(status: object = None, /) -> NoReturn:
        raise SystemExit() if status is None else SystemExit(status)

    vars(builtins)["SystemExit"], sys.exit = SystemExit, exit_
