"""Child processes that can all be stopped at once, each with whatever it started."""

import functools
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from ..errors import SetupError
from ..logins import redact

POLL_SECONDS = 0.1

T = TypeVar("T")


class Cancelled(Exception):
    """The run was interrupted."""


class _Reaper:
    """This end of reaper.py."""

    def __init__(self) -> None:
        self.mark = f"KVCOMPAT_STARTED_BY_{uuid.uuid4().hex}"
        theirs, self._pipe = os.pipe()
        silenced = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), self.mark]
        actions = [(os.POSIX_SPAWN_DUP2, theirs, 0), *silenced]
        os.posix_spawn(sys.executable, command, environment_without("KVCOMPAT_"), file_actions=actions)
        os.close(theirs)

    def tell(self, line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, f"{line}\n".encode())


_the_reaper = functools.cache(_Reaper)


class Children:
    def __init__(self) -> None:
        if os.name != "posix":
            raise SetupError("running releases needs Linux, macOS or WSL")
        self._reaper = _the_reaper()
        self._cancelled = threading.Event()
        self.signal = 0

    def marked(self, env: Mapping[str, str]) -> dict[str, str]:
        """A process with these variables, and all that it starts, ends when kvcompat does."""
        return {**env, self._reaper.mark: "1"}

    def check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def cancel(self) -> None:
        self._cancelled.set()

    @contextmanager
    def cancelled_by_signals(self) -> Iterator[None]:
        """Turn Ctrl-C, SIGTERM and a closed terminal into an orderly stop."""

        def handle(number: int, _frame: object) -> None:
            self.signal = number
            self.cancel()

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, handle) for number in numbers if in_main_thread}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def each(self, work: Callable[[T], None], items: Iterable[T], jobs: int) -> None:
        """Do the work side by side until it is done or cancelled. An error stops the rest, and is raised."""

        def attempt(item: T) -> None:
            with suppress(Cancelled):
                self.check_cancelled()
                work(item)

        with ThreadPoolExecutor(jobs) as pool:
            futures = [pool.submit(attempt, item) for item in items]
            try:
                # Waiting in short steps lets this thread handle a signal that another received.
                while futures:
                    done, pending = wait(futures, timeout=POLL_SECONDS, return_when=FIRST_EXCEPTION)
                    futures = list(pending)
                    for future in done:
                        future.result()
            except BaseException:
                self.cancel()
                raise

    @contextmanager
    def start(
        self,
        command: Sequence[str | Path],
        *,
        cwd: Path,
        env: Mapping[str, str],
        output: IO[bytes] | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Start a process in a group of its own, and kill the group on the way out."""
        self.check_cancelled()
        sink = output or subprocess.PIPE
        try:
            process = subprocess.Popen(
                command, cwd=cwd, env=self.marked(env), stdin=stdin, stdout=sink, stderr=sink, start_new_session=True
            )
        except OSError as error:
            raise SetupError(f"cannot start {command[0]}: {error.strerror}") from error
        self._reaper.tell(f"+{process.pid}")
        with process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._reaper.tell(f"-{process.pid}")

    def run(
        self, command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str], timeout: float = 3600
    ) -> "subprocess.CompletedProcess[str]":
        with self.start(command, cwd=cwd, env=env) as process:
            for _ in range(int(timeout / POLL_SECONDS)):
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = (data.decode(errors="replace") for data in process.communicate(None, POLL_SECONDS))
                    return subprocess.CompletedProcess(command, process.returncode, stdout, redact(stderr))
                self.check_cancelled()
        raise SetupError(f"{Path(command[0]).name} gave no answer in {timeout:g} s")


def describe_exit(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"was killed ({signal.strsignal(-code)})"


def environment_without(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
