"""Runs any command inside one release's environment."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError
from ..record.config import Matrix
from ..releases import Release
from ..system.processes import Cancelled, Children
from ..system.settings import Settings
from ..system.store import Store
from .environments import Environment, Environments


def execute(
    matrix: Matrix,
    settings: Settings,
    release: Release,
    command: Sequence[str],
    notify: Callable[[str], None],
    prepare: Callable[[Environments, Store], tuple[Environment, dict[str, str]]] | None = None,
) -> int:
    """Return the command's exit status, as a shell would give it. `prepare` gives another environment to run in."""

    def release_alone(environments: Environments, _: Store) -> tuple[Environment, dict[str, str]]:
        environment = environments.prepare(release, lambda: notify(f"Installing transformers {release}"))
        return environment, environment.variables()

    children = Children()
    store = Store(settings.cache_dir, children.check_cancelled)
    with store.in_use():
        try:
            with children.cancelled_by_signals():
                environments = Environments(matrix, settings, store, children, notify)
                environment, variables = (prepare or release_alone)(environments, store)
                children.check_cancelled()
        except Cancelled:
            return 128 + children.signal
        return _run_in_foreground(environment, command, children.marked(variables))


def _run_in_foreground(environment: Environment, command: Sequence[str], variables: dict[str, str]) -> int:
    program = find_program(command[0], environment, variables["PATH"], Path.cwd())
    try:
        process = subprocess.Popen([program, *command[1:]], env=variables)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from error
    previous = {
        # The terminal sends Ctrl-C to the command too, which may want to go on.
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number)),
    }
    try:
        status = process.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def find_program(name: str, environment: Environment, search_path: str, cwd: Path) -> Path:
    program = shutil.which(cwd / name if os.sep in name else name, path=search_path)
    if program is None:
        hint = f"; to run a script, write: python {name}" if name.endswith(".py") else ""
        raise InputError(f"{name}: no such command in the environment of {environment.release}{hint}")
    try:
        _refuse_other_python(Path(program), environment)
    except OSError as error:
        raise InputError(f"cannot run {name}: {error.strerror}") from error
    return Path(program)


def _refuse_other_python(program: Path, environment: Environment) -> None:
    """A script that names its own interpreter would run on that one's transformers, with no sign of it."""
    with program.open("rb") as stream:
        shebang = re.match(rb"#! *(/\S*/python[\d.]*)\s", stream.readline(4096))
    if shebang and not Path(shebang[1].decode(errors="replace")).is_relative_to(environment.folder):
        raise InputError(
            f"{program} would run under {shebang[1].decode(errors='replace')}, outside the environment of "
            f"{environment.release}; start it with `python`, or add its package to matrix.toml"
        )
