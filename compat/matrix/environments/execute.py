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
from ..system.settings import Settings
from .context import RunContext, run_context
from .environments import Environment


def execute(
    matrix: Matrix,
    settings: Settings,
    release: Release,
    command: Sequence[str],
    notify: Callable[[str], None],
    prepare: Callable[[RunContext], tuple[Environment, dict[str, str]]] | None = None,
) -> int:
    """Return the command's exit status, as a shell would give it. `prepare` gives another environment to run in."""

    def release_alone(context: RunContext) -> tuple[Environment, dict[str, str]]:
        environment = context.environments.prepare(release, lambda: notify(f"Installing transformers {release}"))
        return environment, environment.variables()

    with run_context(matrix, settings, notify) as context:
        environment, variables = (prepare or release_alone)(context)
        return _run_in_foreground(environment, command, context.children.marked(variables), context)
    return 128 + context.signal


def _run_in_foreground(
    environment: Environment, command: Sequence[str], variables: dict[str, str], context: RunContext
) -> int:
    context.children.check_cancelled()
    program = find_program(command[0], environment, variables["PATH"], Path.cwd())
    try:
        process = subprocess.Popen([program, *command[1:]], env=variables)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from error
    # The terminal sends Ctrl-C to the command too, which may want to go on.
    previous = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    for number in (signal.SIGTERM, signal.SIGHUP):
        previous[number] = signal.signal(number, lambda received, _: process.send_signal(received))
    try:
        if context.signal:  # It came while the command was starting.
            process.send_signal(context.signal)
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
