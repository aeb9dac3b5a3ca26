"""What a process that checks a release owes to the runner that watches it."""

import json
import os
import signal
import sys
import time
from contextlib import suppress


def write_event(journal: int, event: str, **fields: object) -> None:
    # The first newline ends whatever a killed writer left unfinished.
    os.write(journal, f"\n{json.dumps({'event': event, 'pid': os.getpid(), **fields})}\n".encode())


def die_with(supervisor: int, parent: int) -> None:
    """A runner that is killed outright cannot stop its tests. After a fork it is not their parent."""
    with suppress(ProcessLookupError):
        while os.getppid() == parent:
            os.kill(supervisor, 0)
            time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def cuda_error() -> str:
    """After a device-side assert or an illegal access, every CUDA call of the process fails."""
    if os.environ["KVCOMPAT_DEVICE"] == "cuda":
        try:
            sys.modules["torch"].cuda.synchronize()
        except RuntimeError as error:
            return str(error).strip().partition("\n")[0] or "CUDA error"
    return ""
