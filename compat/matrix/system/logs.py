"""The logs of commands, which may print without end."""

import os
from pathlib import Path

MAX_LOG_BYTES = 20_000_000

_KEPT_AT_EACH_END = 1_000_000


def tail(log: Path, size: int) -> bytes:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - size, 0))
        return stream.read(size)


def cap(log: Path) -> None:
    """Cut out the middle of a log that is too long. Its writers append, so they go on at the new end."""
    if log.stat().st_size > MAX_LOG_BYTES:
        end = tail(log, _KEPT_AT_EACH_END)
        os.truncate(log, _KEPT_AT_EACH_END)
        with log.open("ab") as stream:
            stream.write(f"\n[kvcompat left out output here: the limit is {MAX_LOG_BYTES:,} bytes]\n".encode() + end)
