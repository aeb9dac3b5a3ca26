"""Writes each call to the record, or pairs it with a recorded one and notes how they compare."""

import multiprocessing
import os
import threading
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .comparing import RANDOM_STATE, Judgement, judge
from .sketches import Array, as_array
from .trace import CallKind, Entry, Event, Orders, Trace
from .users_code import call_site


class Partner(NamedTuple):
    recorded_id: int
    entry: Entry
    arrays: dict[str, Array]
    judgement: Judgement


class Session:
    """One for each process."""

    def __init__(self, orders: Orders) -> None:
        self.orders, self.folder, self.is_recording = orders, Path(orders.folder), orders.run == 0
        self.lock = threading.RLock()
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self.lock.release, after_in_child=self._after_fork)

    def _reset(self) -> None:
        self._name, self._told = uuid.uuid4().hex, set[tuple[Event, str]]()

    def _close(self) -> None:
        """SQLite's connections must not cross a fork."""
        self.lock.acquire()
        if "trace" in vars(self):
            vars(self).pop("trace").close()

    def _after_fork(self) -> None:
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        self._reset()

    @cached_property
    def trace(self) -> Trace:
        return Trace(Path(self.orders.text_folder))

    def tell(self, name: Event, content: object) -> None:
        with self.lock:
            if (name, repr(content)) not in self._told:
                self._told.add((name, repr(content)))
                self.trace.add_event(self.orders.run, name, content)

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """An error of the recorder must neither change what the program does, nor pass for agreement."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.tell(Event.PROBLEM, f"{what} could not be recorded: {type(error).__name__}: {error}")

    def used_bytes(self) -> int:
        with os.scandir(self.folder) as files:
            return sum(file.stat().st_size for file in files if file.name.endswith((".arrays", ".pt")))

    def has_room(self, size: int) -> bool:
        used = self.used_bytes()
        if used + size > self.orders.max_bytes:
            limit = f"{self.orders.max_bytes / 1e9:g} GB"
            self.tell(Event.PROBLEM, f"the record would pass its limit of {limit}; run less, or raise --max-record")
        return used + size <= self.orders.max_bytes

    def new_entry(self, kind: CallKind, fingerprint: str, name: str) -> Entry:
        path, line = call_site()
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        return Entry(kind=kind, fingerprint=fingerprint, name=name, path=path, line=line, test=test)

    def settle(self, entry: Entry, arrays: dict[str, Array], random_before: Array) -> Partner | None:
        """Record a finished call, or compare it. Afterwards the random state is the old side's."""
        with self.lock:
            state = random_state()
            has_drawn = not np.array_equal(state, random_before)
            if self.is_recording:
                self.store(entry, arrays | ({RANDOM_STATE: state} if has_drawn else {}))
                return None
            partner = self._pair(entry, arrays)
            if partner and (has_drawn or RANDOM_STATE in partner.arrays):
                set_random_state(partner.arrays.get(RANDOM_STATE, random_before))
            return partner

    def store(self, entry: Entry, arrays: Mapping[str, Array]) -> None:
        if not self.has_room(sum(array.nbytes for array in arrays.values())):
            return
        entry.file = f"{self._name}.arrays"
        with (self.folder / entry.file).open("ab") as stream:
            for name, array in arrays.items():
                entry.arrays[name] = stream.tell(), array.dtype.str, array.shape
                stream.write(np.ascontiguousarray(array).data)
        # A pool hands out its tasks in any order, so a worker's calls have none.
        is_worker = threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process()
        self.trace.add(entry, None if is_worker or entry.kind is CallKind.WEIGHTS else f"{self._name} {entry.test}")

    def load(self, entry: Entry) -> dict[str, Array]:
        return {
            name: np.fromfile(self.folder / entry.file, dtype, int(np.prod(shape)), offset=offset).reshape(shape)
            for name, (offset, dtype, shape) in entry.arrays.items()
        }

    def _pair(self, entry: Entry, arrays: dict[str, Array]) -> Partner | None:
        run = self.orders.run
        while (partner := self._best_partner(entry, arrays)) is not None:
            if self.trace.claim(run, entry.fingerprint, partner.recorded_id):
                break
        if partner is None:
            if not entry.is_optional:
                self.trace.add_pair(run, None, 0.0, entry)
            return None
        error, entry.differs_in, is_comparable = partner.judgement
        if is_comparable:
            self.trace.add_pair(run, partner.recorded_id, error, entry)
        elif entry.kind is not CallKind.OWN_MODULE:
            self.tell(Event.PROBLEM, f"{entry.name} returns nothing that can be compared")
        if "" != partner.entry.dtype != entry.dtype != "":
            self.tell(Event.DTYPES, [entry.name, partner.entry.dtype, entry.dtype, entry.path, entry.line])
        return partner

    def _best_partner(self, entry: Entry, arrays: dict[str, Array]) -> Partner | None:
        """Other threads, processes and tests may have made a call with the same tokens."""
        best = None
        for recorded_id in self.trace.candidates(self.orders.run, entry.fingerprint):
            recorded = self.trace.entry(recorded_id)
            stored = self.load(recorded)
            partner = Partner(recorded_id, recorded, stored, judge(recorded, stored, entry, arrays))
            if not partner.judgement.differs_in and recorded.test == entry.test:
                return partner
            if best is None or _rank(partner, entry) < _rank(best, entry):
                best = partner
        return best


def _rank(partner: Partner, entry: Entry) -> tuple[bool, bool, float]:
    return partner.entry.test != entry.test, bool(partner.judgement.differs_in), partner.judgement.error


def random_state() -> Array:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return as_array(torch.cat(states))


def set_random_state(state: Array) -> None:
    both, size = torch.from_numpy(state.copy()), len(torch.get_rng_state())
    torch.set_rng_state(both[:size].clone())
    if len(both) > size:
        torch.cuda.set_rng_state(both[size:].clone())
