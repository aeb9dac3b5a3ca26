"""The file in which the monitors of a user's command note what they see."""

import json
import os

MAX_TEXT = 20_000

# Read at the start, because tests clear their variables.
LOG = os.environ.get("KVCOMPAT_MONITOR", os.devnull)


def note(event: str, **fields: object) -> None:
    line = json.dumps({"event": event, "pid": os.getpid(), **fields})
    # Opened each time, because programs close descriptors that they do not know.
    log = os.open(LOG, os.O_WRONLY | os.O_APPEND)
    os.write(log, f"\n{line}\n".encode())
    os.close(log)
