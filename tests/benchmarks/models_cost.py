"""Times `kvcompat models` with its environments built: `nox -s models-cost`. It reads Linux's /proc."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from kvcompat.matrix.record.config import load_matrix

COMMAND = [sys.executable, "-m", "kvcompat", "models"]


def megabytes(pid):
    """Count a process and all below it. A page that several share counts once in all."""
    with suppress(OSError, IndexError):  # It has just ended.
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return own + sum(map(megabytes, children))
    return 0


def measure(*arguments):
    subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)  # Builds environments and bytecode.
    start, most = time.monotonic(), 0
    with subprocess.Popen([*COMMAND, *arguments, "--fresh"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, megabytes(process.pid))
            time.sleep(0.5)
    assert process.returncode == 0
    print(f"kvcompat models {' '.join(arguments)}: {time.monotonic() - start:.0f} s, {most:.0f} MB", flush=True)


if __name__ == "__main__":
    minors = list(map(str, load_matrix().catalog.last_patches))
    measure(minors[-1])
    measure("--model", "llama", *minors)
