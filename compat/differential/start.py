"""Starts in each Python of the program, and waits for it to import torch and transformers."""

import json
import os
import random
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from .importing import when_imported
from .trace import Event, Orders, Trace, printed_path
from .users_code import is_in_other_revision, set_folders

_MOST_PRINTED_BYTES = 20_000_000


def start(text: str) -> None:
    orders = Orders(**json.loads(text))
    _copy_printed_text(printed_path(Path(orders.text_folder), orders.run))
    set_folders(orders)
    if orders.other_revision:
        _watch_for_other_revision(orders)
    random.seed(0)
    os.register_at_fork(after_in_child=lambda: random.seed(0))
    when_imported("numpy.random", lambda numpy_random: numpy_random.seed(0))
    when_imported("torch", lambda torch: torch.manual_seed(0))
    when_imported("torch", lambda _: import_module(".installing", __package__).install(orders))


def _watch_for_other_revision(orders: Orders) -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        file = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
        if is_in_other_revision(file, orders.other_revision) and not file.startswith(orders.folder):
            with closing(Trace(Path(orders.text_folder))) as trace:
                trace.add_event(orders.run, Event.PROBLEM, f"the earlier revision ran {file} from the working tree")

    sys.addaudithook(on_event)


def _copy_printed_text(path: Path) -> None:
    """The log will not do, since it has the warnings too, which differ on every release."""
    stream: Any = sys.stdout
    if stream is None:
        return
    write, room = stream.write, _MOST_PRINTED_BYTES

    def write_twice(text: str) -> Any:
        nonlocal room
        written = write(text)
        if room > 0:
            with path.open("ab") as copy:
                room -= copy.write(text.encode(errors="replace"))
        return written

    stream.write = write_twice
