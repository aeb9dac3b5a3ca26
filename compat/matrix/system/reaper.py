"""Runs as a script beside kvcompat, and kills what kvcompat started once that is gone, even after `kill -9`.

Each line of its input adds or removes a process group, as in `+123`. The input ends when kvcompat does.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def _marked(mark: bytes) -> list[int]:
    """On Linux, find the processes that left their group too."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (path / "environ").read_bytes():
                found.append(int(path.name))
    return found


def main(mark: str) -> None:
    os.setsid()  # A signal to kvcompat's whole group must not reach this.
    groups = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for process in _marked(mark.encode()):
        with suppress(OSError):
            os.kill(process, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1])
