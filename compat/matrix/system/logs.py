"""The logs of commands, which may print logins, and may print without end."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..logins import redact

MAX_LOG_BYTES = 20_000_000

_KEPT_AT_EACH_END = 1_000_000
_LONGEST_LINE = 1_000_000
_PIPE_BYTES = 1 << 20  # The most that a pipe can hold.


def tail(log: Path, size: int) -> bytes:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - size, 0))
        return stream.read(size)


@contextmanager
def writing_to(log: Path) -> Iterator[IO[bytes]]:
    """Give a pipe for a command's output. What it has written is in the log when the block ends."""
    (reading, writing), (stopped, stop) = os.pipe(), os.pipe()
    with log.open("ab", buffering=0) as stream, os.fdopen(writing, "wb") as pipe:
        copier = threading.Thread(target=_copy, args=(reading, stopped, log, stream))
        copier.start()
        try:
            yield pipe
        finally:
            # A process that outlives the command may keep the pipe open, so its end would never come.
            os.write(stop, b"+")
            copier.join()
            os.close(stop)
            os.close(stopped)


def _copy(reading: int, stopped: int, log: Path, stream: IO[bytes]) -> None:
    unfinished, is_last = b"", False
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        while not is_last:
            ready = select.select([reading, stopped], [], [])[0]
            is_last, data = stopped in ready, unfinished + (pipe.read(_PIPE_BYTES) if reading in ready else b"")
            # Whole lines only, since half a URL does not look like one.
            end = len(data) if is_last or len(data) > _LONGEST_LINE else max(map(data.rfind, b"\n\r")) + 1
            stream.write(redact(data[:end].decode(errors="surrogateescape")).encode(errors="surrogateescape"))
            unfinished = data[end:]
            _cap(log, stream)


def _cap(log: Path, stream: IO[bytes]) -> None:
    """Cut out the middle of a log that is too long."""
    if stream.tell() > MAX_LOG_BYTES:
        end = tail(log, _KEPT_AT_EACH_END)
        stream.truncate(_KEPT_AT_EACH_END)
        stream.write(f"\n[kvcompat left out output here: the limit is {MAX_LOG_BYTES:,} bytes]\n".encode() + end)
