"""Starts the programs of `kvcompat.architectures` in a release's environment."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..environments.context import RunContext
from ..environments.environments import Environment
from ..errors import SetupError
from ..releases import Release, in_order
from .identity import verified_platform
from .supervisor import Supervisor

_ADDRESS = re.compile(r"0x[0-9a-f]+|/\S+/(?:site-packages|kvcompat)/")

Task = dict[str, Any]  # It names a model and a variant, and what the program needs beside them.


@dataclass
class ModelSupervisor(Supervisor):
    program = "the check of models"
    module: str = "kvcompat.architectures"

    def _command(self) -> list[str | Path]:
        assert isinstance(self.environment, Environment)
        return [self.environment.folder / "bin" / "python", "-m", self.module]

    def _variables(self) -> dict[str, str]:
        return {**super()._variables(), "HF_MODULES_CACHE": str(self.folder / "modules")}


def run_tasks(
    context: RunContext, program: str, tasks: Mapping[Release, Mapping[str, Task]], notify: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    """Give each task's outcome by its name. Those of a release that cannot be set up have none."""
    outcomes: dict[str, dict[str, Any]] = {}

    def work(release: Release) -> None:
        orders = {"models": tasks[release], "reused": [], "worker": 0, "workers": 1}
        try:
            environment = context.environments.prepare(release, lambda: notify(f"{release}: installing"))
            folder, module = context.store.new_folder("runs", prefix=f"{release}-"), f"kvcompat.architectures.{program}"
            journal = ModelSupervisor(
                environment, context, folder, 1, (), lambda *_: None, more_orders=orders, module=module
            ).run()
            verified_platform(journal, environment)
        except SetupError as error:
            notify(f"{release} cannot be used: {error}")
        else:
            outcomes.update(journal.outcomes)

    context.children.each(work, in_order(tasks), context.settings.jobs)
    return outcomes


def portable(reason: str) -> str:
    """Leave out what differs from run to run, or names this machine's folders."""
    return _ADDRESS.sub("", reason)
