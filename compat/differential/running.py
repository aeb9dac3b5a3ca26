"""What the current thread is in the middle of."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .results import Padding
from .trace import Entry


@dataclass
class RunningGeneration:
    entry: Entry
    is_assisted: bool
    has_beams: bool
    is_sampling: bool
    models: list[Any] = field(default_factory=list)  # With a draft model or a nested `generate`, there are several.
    passes: int = 0
    is_aligned: bool = True  # Every pass so far had a partner.


class _Running(threading.local):
    hidden = 0  # Above 0, calls are part of another call, and are not recorded themselves.
    own_modules = 0
    building = 0
    generation: RunningGeneration | None = None
    observer: Any = None  # Gets the inner calls of the call that is examined in detail.
    padding = Padding()  # That of the last forward pass, for a head that is then called on its result.


RUNNING = _Running()


@contextmanager
def inside(*counters: str) -> Iterator[None]:
    for name in counters:
        setattr(RUNNING, name, getattr(RUNNING, name) + 1)
    try:
        yield
    finally:
        for name in counters:
            setattr(RUNNING, name, getattr(RUNNING, name) - 1)
