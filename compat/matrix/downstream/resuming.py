"""Keeps the results of a user's command while a run lasts, so that an interrupted run can go on."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..system.processes import Children
from ..system.store import Store

# Nothing tells what a command depends on, so its results must not wait long.
MAX_PAUSE_SECONDS = 24 * 3600


@contextmanager
def results_folder(store: Store, children: Children, command: str, run: str, *, fresh: bool) -> Iterator[Path]:
    """Give a folder for results. It has some already only if the last run of `command` was this `run`, interrupted."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(store.folder("locks") / f"resumable-{command}.lock", timeout=0))
        except Timeout:  # That run is still going on, and its results are its own.
            folder, can_resume = store.new_folder("resumable", prefix=f"{command}-"), False
        else:
            folder, can_resume = store.folder("resumable", command, run), True
            is_recent = time.time() - folder.stat().st_mtime < MAX_PAUSE_SECONDS
            for other in list(folder.parent.iterdir()):
                if other != folder or fresh or not is_recent:
                    shutil.rmtree(other)
            folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            if not (can_resume and children.signal):
                shutil.rmtree(folder)
