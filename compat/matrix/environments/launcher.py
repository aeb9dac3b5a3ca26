"""Starts Python in an environment: by forking a process that has imported torch where that is safe, else afresh."""

import json
import os
import select
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from ..errors import SetupError
from ..system.processes import POLL_SECONDS, Children
from ..system.settings import Settings
from ..system.store import Store
from .environments import Environment
from .installed import Installed

# A few releases need another numpy. Each server holds about 300 MB.
MAX_SERVERS = 2

_LONGEST_START_SECONDS = 600
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


class Process(Protocol):
    def poll(self) -> int | None:
        """Return the exit status, negative for a signal, or None while it runs."""


class _Forked:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._received = channel, b""
        self._reports: dict[str, Any] = {}
        self._is_closed = False

    def _receive(self, seconds: float) -> None:
        if not self._is_closed and select.select([self._channel], [], [], seconds)[0]:
            data = b""
            with suppress(ConnectionError):
                data = self._channel.recv(65536)
            self._is_closed = not data
            *lines, self._received = (self._received + data).split(b"\n")
            for line in lines:
                self._reports |= json.loads(line)

    def wait_for_pid(self, children: Children) -> int | None:
        """None means that the server does not suit this environment."""
        while not self._reports and not self._is_closed:
            children.check_cancelled()
            self._receive(POLL_SECONDS)
        return self._reports.get("pid")

    def poll(self) -> int | None:
        self._receive(0)
        return self._reports.get("status", -signal.SIGKILL if self._is_closed else None)


class Launcher:
    """Serves one run. Variables that Python or torch read at their start must be the same throughout it."""

    def __init__(self, settings: Settings, children: Children, store: Store, releases: int) -> None:
        self._children, self._store, self._device = children, store, settings.device
        self.spare_work: deque[Callable[[], None]] = deque()  # For threads that would wait for a server to start.
        self._may_fork = settings.fork and releases > 1 and sys.platform == "linux"
        self._servers: list[socket.socket] = []
        self._lock, self._stack = threading.Lock(), ExitStack()

    def close(self) -> None:
        self._stack.close()

    def stop_forking(self) -> None:
        self._may_fork = False

    @contextmanager
    def start(
        self,
        environment: Environment | Installed,
        command: Sequence[str | Path],
        *,
        cwd: Path,
        env: Mapping[str, str],
        output: IO[bytes],
    ) -> Iterator[Process]:
        """Run `command` and, on the way out, kill it and all that it started."""
        if isinstance(environment, Installed):
            with self._children.start(command, cwd=cwd, env=env, output=output) as fresh:
                yield fresh
            return
        arguments = _python_arguments(environment, command, cwd) if self._can_fork(environment) else None
        for server in self._candidates(environment, env) if arguments else ():
            order = {
                "arguments": arguments,
                "cwd": str(cwd),
                "env": self._children.marked(env),
                "prefix": str(environment.folder),
                "site_packages": str(environment.site_packages),
                "bytecode": str(self._store.folder("bytecode")),
            }
            with _request(server, order, output) as channel:
                process = _Forked(channel)
                if pid := process.wait_for_pid(self._children):
                    try:
                        yield process
                    finally:
                        with suppress(ProcessLookupError, PermissionError):
                            os.killpg(pid, signal.SIGKILL)
                    return
        with self._children.start(command, cwd=cwd, env=env, output=output) as fresh:
            yield fresh

    def _can_fork(self, environment: Environment) -> bool:
        # A script may choose its GPU before it imports torch, and CUDA does not survive a fork.
        has_gpu = not environment.torch.versions["torch"].endswith("+cpu") and any(map(os.path.exists, _GPU_DRIVERS))
        return self._may_fork and self._device == "cpu" and not has_gpu

    def _candidates(self, environment: Environment, env: Mapping[str, str]) -> Iterator[socket.socket]:
        for index in range(MAX_SERVERS):
            is_new = index >= len(self._servers) and self._start_or_await(index, environment, env)
            if index >= len(self._servers):
                return
            yield self._servers[index]
            if is_new:
                return  # What differs is in the user's own folders.

    def _start_or_await(self, index: int, environment: Environment, env: Mapping[str, str]) -> bool:
        """Tell whether it was this thread's turn to start the server."""
        while not self._lock.acquire(timeout=0 if self.spare_work else POLL_SECONDS):
            try:
                work = self.spare_work.popleft()
            except IndexError:
                continue
            work()
        try:
            is_new = index == len(self._servers)
            if is_new and self._may_fork:
                self._start_server(environment, env)
            return is_new
        finally:
            self._lock.release()

    def _start_server(self, environment: Environment, env: Mapping[str, str]) -> None:
        control, theirs = socket.socketpair()
        self._stack.enter_context(control)
        variables = {name: value for name, value in env.items() if name not in ("PYTHONPATH", "KVCOMPAT_STARTUP")}
        command = [environment.folder / "bin" / "python", environment.inside / "fork_server.py"]
        with theirs, Path(os.devnull).open("wb") as nowhere, suppress(SetupError):
            start = self._children.start(command, cwd=Path("/"), env=variables, output=nowhere, stdin=theirs.fileno())
            self._stack.enter_context(start)
        for _ in range(int(_LONGEST_START_SECONDS / POLL_SECONDS)):
            self._children.check_cancelled()
            if select.select([control], [], [], POLL_SECONDS)[0]:
                if control.recv(1):
                    self._servers.append(control)
                    return
                break
        self._may_fork = False  # A fresh process will show what is wrong.


@contextmanager
def _request(server: socket.socket, order: Mapping[str, object], output: IO[bytes]) -> Iterator[socket.socket]:
    channel, theirs = socket.socketpair()
    with channel:
        with theirs, suppress(OSError):  # If the server has died, the channel just closes.
            socket.send_fds(server, [b"+"], [theirs.fileno(), output.fileno()])
        with suppress(OSError):
            channel.sendall(json.dumps(order).encode() + b"\n")
        yield channel


def _python_arguments(environment: Environment, command: Sequence[str | Path], cwd: Path) -> list[str] | None:
    """Write the command as arguments of the environment's Python, if it is a plain script, module or pytest."""
    program, arguments = Path(command[0]), [str(argument) for argument in command[1:]]
    if program == environment.folder / "bin" / "pytest":
        return [str(program), *arguments]
    if program.parent != environment.folder / "bin" or not program.name.startswith("python") or not arguments:
        return None
    if arguments[0] in ("-c", "-m"):
        return arguments if len(arguments) > 1 else None
    return arguments if arguments[0].endswith(".py") and (cwd / arguments[0]).is_file() else None
