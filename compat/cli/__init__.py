"""The command line: argument parsing and printing, nothing else."""

import signal
from collections.abc import Sequence

from .interrupts import ctrl_c_postponed

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with ctrl_c_postponed():
            from .commands import root
        return root.main(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
