"""The transformers and torch that are already installed, as `run --here` tests them."""

import os
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ..errors import SetupError
from ..record.config import Matrix
from ..record.fingerprints import fingerprint, published_fingerprint
from ..releases import MAIN, Release
from ..system.processes import Children, environment_without
from .environments import NEVER_INHERITED, TEST_TOOLS
from .interpreters import Interpreter, inspect_interpreter
from .shared_torch import TORCH_REQUIREMENT

_OPTIONAL_TOOL = "pytest-xdist"
_LOCATE = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
print(importlib.util.find_spec("transformers").submodule_search_locations[0])
"""
# Unlike `python -m pytest`, this keeps the caller's folder off sys.path.
_PYTEST = "import sys; sys.path[:] = filter(None, sys.path); import pytest; sys.exit(pytest.console_main())"


@dataclass(frozen=True)
class Installed:
    interpreter: Interpreter
    package: Path  # The folder of the transformers that it imports.
    version: Version
    fingerprint: str
    code: Path = Path()  # The copy of kvcompat that runs.

    @cached_property
    def release(self) -> Release:
        """Whose known upstream bugs to expect."""
        return MAIN if self.version.is_devrelease else Version(self.version.public)

    @property
    def homes(self) -> dict[str, Path]:
        return {"transformers": self.package, "kvcompat": self.code / "kvcompat"}

    @property
    def has_xdist(self) -> bool:
        return _is_met(self.interpreter, next(text for text in TEST_TOOLS if text.startswith(_OPTIONAL_TOOL)))

    @property
    def pytest(self) -> list[str | Path]:
        return [self.interpreter.executable, "-c", _PYTEST, *(["-p", "xdist.plugin"] if self.has_xdist else [])]

    def is_intact(self) -> bool:
        return fingerprint(self.package) == self.fingerprint

    def variables(self, *also_without: str) -> dict[str, str]:
        return {
            **environment_without(*NEVER_INHERITED, *also_without),
            "PATH": os.pathsep.join([str(self.interpreter.executable.parent), *os.get_exec_path()]),
            "PYTHONPATH": os.pathsep.join([str(self.code), *_python_path()]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # A container's plugins may reorder, retry or drop tests.
        }

    def why_no_release(self, matrix: Matrix) -> str:
        """Say why its results may not stand for the release in the matrix, if they may not."""
        known = published_fingerprint(self.version)
        if known is None:
            return f"kvcompat has no fingerprint of transformers {self.version}, so it cannot tell that it is unpatched"
        if known != self.fingerprint:
            return f"the code in {self.package} is not that of the published transformers {self.version}"
        for text in matrix.packages_for(self.release):
            if (found := self.interpreter.distribution(Requirement(text).name)) and not _is_met(self.interpreter, text):
                return f"{found.name} {found.version} is installed, and the matrix is measured with {text}"
        return ""


def find_installed(python: str | None) -> Installed:
    children = Children()
    interpreter = inspect_interpreter(python or sys.executable, children)
    interpreter = replace(interpreter, search_path=(*_python_path(), *interpreter.search_path))
    needed = [TORCH_REQUIREMENT, "transformers", *(text for text in TEST_TOOLS if not text.startswith(_OPTIONAL_TOOL))]
    transformers = interpreter.distribution("transformers")
    if (missing := [text for text in needed if not _is_met(interpreter, text)]) or transformers is None:
        raise SetupError(f"--here installs nothing, and {interpreter.executable} lacks {', '.join(missing)}")
    variables = {**environment_without("PYTHON"), "PYTHONPATH": os.pathsep.join(_python_path())}
    done = children.run([interpreter.executable, "-c", _LOCATE], cwd=Path("/"), env=variables, timeout=60)
    if done.returncode:
        raise SetupError(f"{interpreter.executable} lists transformers as installed, and cannot find its code")
    package = Path(done.stdout.splitlines()[-1])
    return Installed(interpreter, package, Version(transformers.version), fingerprint(package))


def _python_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _is_met(interpreter: Interpreter, text: str) -> bool:
    requirement = Requirement(text)
    found = interpreter.distribution(requirement.name)
    return found is not None and requirement.specifier.contains(found.version, prereleases=True)
