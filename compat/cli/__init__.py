"""The command line: argument parsing and printing, nothing else."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with _ctrl_c_postponed():
            from .commands import root
        return root.main(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


@contextmanager
def _ctrl_c_postponed() -> Iterator[None]:
    """In the middle of an import, Python may swallow a KeyboardInterrupt or turn it into another error."""
    is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    presses: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: presses.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if presses:
        raise KeyboardInterrupt
