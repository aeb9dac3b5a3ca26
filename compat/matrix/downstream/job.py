"""A user's command, with what has to be installed for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    root: Path | None = None  # The project to install.
    packages: Sequence[tuple[str, Path]] = ()  # Each with the folder that a path in it starts from.
    folder: Path = Path()  # Where the command runs.
    uses_lock: bool = True
    takes_pytest_variables: bool = False  # They may choose the tests, so a run that is recorded goes without.
    provides_kvcompat: bool = False  # It can be imported even if the project does not declare it.

    @property
    def is_given_kvcompat(self) -> bool:
        is_its_command = any("kvcompat.legacy" in word.split() for word in self.command)
        return self.provides_kvcompat or self.root is None or is_its_command
