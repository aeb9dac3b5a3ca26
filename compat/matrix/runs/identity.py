"""Checks that the tests ran on the release that was asked for, and that it works at all."""

from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from ..environments.environments import Environment
from ..environments.installed import Installed
from ..errors import BrokenReleaseError, SetupError
from ..record.support import Platform
from .journal import Journal


def verified_platform(journal: Journal, environment: Environment | Installed) -> Platform:
    for process in journal.processes.values():
        if problem := _problem(process, environment):
            raise SetupError(problem)
        if process["error"] and process.get("is_machine_error"):
            raise SetupError(f"no test can run: {process['error']}")
        if process["error"]:
            raise BrokenReleaseError(
                f"a plain forward pass fails, so no test result would mean anything: {process['error']}"
            )
    for test, outcome in journal.outcomes.items():
        if outcome["outcome"] not in ("crash", "timeout") and outcome["pid"] not in journal.processes:
            raise SetupError(f"{test} ran in a process that was never checked")
    if not environment.is_intact():
        raise SetupError("the environment changed while the tests ran; run them again")
    process = next(iter(journal.processes.values()))
    return Platform(process["python"], process["torch"], process["device"], process["kernel"])


def _problem(process: dict[str, Any], environment: Environment | Installed) -> str | None:
    # Where the wrong package was imported, that is the cause of whatever else went wrong.
    for name, path in process["files"].items():
        if name in environment.homes and not Path(path).resolve().is_relative_to(environment.homes[name].resolve()):
            return f"the tests imported {name} from {path}, which is outside the environment"
    for source, found in process["versions"].items():
        if not _is_version(found, environment.version):
            return f"the tests should run on transformers {environment.version}, but its {source} says {found}"
    return None


def _is_version(text: str, version: Version) -> bool:
    try:
        return Version(text) == version
    except InvalidVersion:
        return False
