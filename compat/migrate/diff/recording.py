"""Runs a command with the recorder inside it."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ...differential.trace import VARIABLE, Event, Orders, Trace, is_checkpoint
from ...matrix.downstream.command_runner import CommandRunner, RunResult
from ...matrix.downstream.installation import Installation
from ...matrix.environments.context import RunContext
from ...matrix.record.config import requirement_name
from .hub import variables_for_own_cache
from .options import RecordOptions

# A project may require these, but which of their lines run says nothing about it.
_NOT_THE_USERS = ("accelerate", "datasets", "huggingface-hub", "numpy", "pandas", "pytest", "safetensors", "tqdm")


class Recording:
    """One record, and the runs that are compared with it."""

    def __init__(self, folder: Path, text_folder: Path, options: RecordOptions) -> None:
        self.text_folder = text_folder
        self.folder, self.options, self._started = folder, options, time.time()
        self._numbers = itertools.count()
        self._variables = {"PYTHONHASHSEED": "0", "TORCHDYNAMO_DISABLE": "1"}
        if options.tiny:
            threads = os.environ.get("OMP_NUM_THREADS", "1")  # Small tensors gain nothing from more.
            self._variables |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads}
            self._variables |= variables_for_own_cache(folder / "hub")
        with self.opened() as trace:
            trace.create()

    def opened(self) -> "closing[Trace]":
        return closing(Trace(self.text_folder))

    def run(self, runner: CommandRunner, installation: Installation, **orders: Any) -> tuple[int, RunResult]:
        """The first run makes the record. Give the run's number too."""
        number, options, job = next(self._numbers), self.options, installation.job
        folders = [*installation.packages.folders, *filter(None, [job.root]), job.folder.absolute()]
        needs = map(requirement_name, installation.packages.needs)
        whole = Orders(
            folder=str(self.folder),
            text_folder=str(self.text_folder),
            run=number,
            max_bytes=int(options.max_gigabytes * 1e9),
            started=self._started,
            own_folders=[str(folder.resolve()) for folder in folders],
            libraries=[name.replace("-", "_") for name in needs if name not in _NOT_THE_USERS],
            tiny=options.tiny,
            short=options.short,
            **orders,
        )
        with self.opened() as trace:
            trace.expect_all(number)
        # Remote code is cached by its name alone, and each revision has its own.
        variables = {VARIABLE: whole.as_text(), "HF_MODULES_CACHE": str(self.folder / f"modules-{number}")}
        try:
            return number, runner.attempt(installation, self._variables | variables)
        finally:
            self._remove_tiny_checkpoints(number)

    def _remove_tiny_checkpoints(self, number: int) -> None:
        """The next run must start as this one did, and nobody should take these for real ones."""
        with self.opened() as trace:
            for path in map(Path, trace.events(number, Event.WROTE)):
                if (
                    path.is_dir()
                    and all(map(self._is_new, path.iterdir()))
                    and not any(map(Path.is_dir, path.iterdir()))
                ):
                    shutil.rmtree(path, ignore_errors=True)  # Such as Trainer's, which it would try to resume from.
                for file in filter(is_checkpoint, path.iterdir()) if path.is_dir() else [path]:
                    if file.is_file() and self._is_new(file):
                        file.unlink()

    def _is_new(self, path: Path) -> bool:
        return path.lstat().st_ctime >= self._started


@contextmanager
def recording(context: RunContext, options: RecordOptions) -> Iterator[Recording]:
    folder = context.store.new_folder("records", prefix="diff-").resolve()
    try:
        with tempfile.TemporaryDirectory(prefix="kvcompat-", ignore_cleanup_errors=True) as text_folder:
            yield Recording(folder, Path(text_folder), options)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
