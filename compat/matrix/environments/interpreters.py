"""Looks at a Python interpreter and its torch, without importing either."""

import csv
import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..errors import InputError, SetupError
from ..system.files import user_path
from ..system.processes import Children, environment_without

OLDEST_PYTHON = (3, 10)

_PROBE = """
import json, platform, sys
print(json.dumps([sys.executable, platform.python_version(), sys.version, [p for p in sys.path if p]]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    version: str
    build: str
    search_path: tuple[str, ...]

    @property
    def minor(self) -> tuple[int, int]:
        major, minor, *_ = self.version.split(".")
        return int(major), int(minor)

    @property
    def identity(self) -> tuple[Path, str]:
        """The same for all environments made from one installation of Python."""
        return self.executable.resolve(), self.build

    def distribution(self, name: str) -> metadata.Distribution | None:
        return next(iter(metadata.distributions(name=name, path=list(self.search_path))), None)

    def requirements(self, package: metadata.Distribution, extras: Iterable[str] = ()) -> Iterator[Requirement]:
        """List what a package needs on this interpreter."""
        for text in package.requires or ():
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if self.needs(requirement, extras):
                yield requirement

    def needs(self, requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        markers = {"python_full_version": self.version, "python_version": "{}.{}".format(*self.minor)}
        marker = requirement.marker
        return marker is None or any(marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras))

    def closure(self, names: Iterable[str]) -> tuple[dict[str, metadata.Distribution], list[Requirement]]:
        """Find the installed packages among `names` and all that they need, and those needs."""
        found: dict[str, metadata.Distribution] = {}
        needs: list[Requirement] = []
        pending, visited = [Requirement(name) for name in names], set()
        while pending:
            wanted = pending.pop()
            key = canonicalize_name(wanted.name), frozenset(wanted.extras)
            if key in visited or key[0] == "transformers" or (package := self.distribution(key[0])) is None:
                continue
            visited.add(key)
            found[key[0]] = package
            direct = list(self.requirements(package, wanted.extras))
            needs += direct
            pending += direct
        return found, needs


def top_level_paths(package: metadata.Distribution) -> list[Path]:
    """List a package's folders and files in site-packages, its metadata among them."""
    site = Path(str(package.locate_file("")))
    names = {row[0].split("/")[0] for row in csv.reader((package.read_text("RECORD") or "").splitlines()) if row}
    if not names:  # System and conda packages may keep no record.
        module = package.name.replace("-", "_").lower()
        names = {*(package.read_text("top_level.txt") or "").split(), module}
        names |= {f"{name}.py" for name in names}
        names |= {path.name for path in site.glob("*-info") if path.name.lower().startswith(f"{module}-")}
    return sorted(site / name for name in names - {"", "..", "__pycache__"} if (site / name).exists())


def inspect_interpreter(name: str, children: Children) -> Interpreter:
    """`name` is a path to Python or to its environment, or a command on the PATH."""
    path = user_path(name)
    executable = shutil.which(path / "bin" / "python" if path.is_dir() else path) or shutil.which(str(path.absolute()))
    if executable is None:
        raise InputError(f"there is no Python interpreter at {name}")
    try:
        command = [str(Path(executable).absolute()), "-c", _PROBE]
        done = children.run(command, cwd=Path("/"), env=environment_without("PYTHON"), timeout=60)
        found, version, build, search_path = json.loads(done.stdout.splitlines()[-1])
    except (SetupError, ValueError, IndexError, TypeError):
        raise InputError(f"{name} is not a working Python interpreter") from None
    return Interpreter(Path(found), version, build, tuple(search_path))
