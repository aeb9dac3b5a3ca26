"""The part of kvcompat that runs inside a release's environment, frozen for one run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..system.files import digest
from .code_hashes import code_hash
from .config import PACKAGE_FOLDER, Matrix
from .expectations import TABLES, read_expectations
from .parts import SuitePart

if TYPE_CHECKING:
    from ..system.store import Store

MONITOR_FOLDER, MONITOR_PACKAGE = "for-commands", "kvcompat_monitor"

_RUN_TIME = ("shims", "testing", "suite", "examples")
# What the checks of `kvcompat models` can reach.
_OF_MODELS = re.compile(
    r"architectures/(?!against/|custom/|reproducing/)|shims/(?!legacy/|port/)|suite/(canary|watching)\.py"
    r"|differential/(modules|sizes)\.py"
    r"|testing/(flash|kernel|stand_in|stock|torch_kernel)\.py"
)
_OF_COMPARISONS = re.compile(r"architectures/against/|differential/(locating|results|sketches|trace)\.py")
_SUFFIXES = (".py", ".toml", ".ini")


def _read(*folders: str, package: Path = PACKAGE_FOLDER) -> dict[str, str]:
    paths = {name: package / name for name in ("__init__.py", "fa2.py", "legacy.py", "port.py")}
    for name in folders:
        # A wheel has the examples inside the package, and a checkout beside it.
        home = package if (package / name).exists() else package.parent
        paths |= {path.relative_to(home).as_posix(): path for path in (home / name).rglob("*")}
    # Text mode makes a checkout with CRLF the same code as one without.
    return {
        name: path.read_text(encoding="utf-8")
        for name, path in paths.items()
        if path.suffix in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    }


def _name_code(files: dict[str, str]) -> str:
    return digest({name: code_hash(name, text) for name, text in files.items()})


@dataclass(frozen=True)
class SourceBundle:
    files: dict[str, str]

    @classmethod
    def take(cls) -> "SourceBundle":
        return cls(_read(*_RUN_TIME))

    @cached_property
    def name(self) -> str:
        return digest(self.files)

    @cached_property
    def running_code(self) -> str:
        """Name what decides how each test ends. The tables of features and bugs only judge that."""
        return _name_code({name: text for name, text in self.files.items() if not TABLES.fullmatch(name)})

    def of_parts(self, parts: Iterable[SuitePart]) -> "SourceBundle":
        """Keep what the tests of these parts can reach."""
        reached = {name for part in parts for name in part.files}
        return SourceBundle({name: text for name, text in self.files.items() if name in reached})

    def results_key(self, matrix: Matrix) -> str:
        """Name, for each part, all that its results depend on apart from their platform."""
        packages = [([(span.first, span.last) for span in entry.releases], entry.install) for entry in matrix.packages]
        expectations, keys = read_expectations(self.files), []
        for part in expectations.parts:
            own = expectations.of_parts([part])
            bugs = [
                (
                    bug.name,
                    bug.feature,
                    [(s.first, s.last) for s in bug.releases],
                    bug.tests,
                    bug.symptom.pattern,
                )
                for bug in own.bugs
            ]
            key = digest(self.of_parts([part]).running_code, sorted(own.features), sorted(own.sampled), bugs, packages)
            keys.append(f"{part.name}:{key}")
        return " ".join(keys)

    def install(self, store: "Store") -> Path:
        """Return a folder for PYTHONPATH that holds this code, and what `require` answers from."""

        def write(folder: Path) -> None:
            for name, text in files.items():
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")

        files = {f"kvcompat/{name}": text for name, text in (self._support_files | self.files).items()}
        # The monitors get a name of their own, since a project that does not declare kvcompat must not find it.
        files |= {
            name.replace("kvcompat/matrix/inside/", f"{MONITOR_FOLDER}/{MONITOR_PACKAGE}/"): text
            for name, text in files.items()
        }
        return store.built("code", digest(files), write)

    @cached_property
    def _support_files(self) -> dict[str, str]:
        of_require = {
            name: (PACKAGE_FOLDER / name).read_text(encoding="utf-8") for name in ("_require.py", "supported.json")
        }
        return {**_read("matrix/inside", "architectures", "differential"), **of_require}


def other_checkout(matrix: Matrix) -> Path | None:
    """Find a checkout beside matrix.toml whose shims or suite are not the ones that would run."""
    package = matrix.path.parent / "compat"
    is_checkout = (package / "suite" / "harness.py").exists()
    return package if is_checkout and _read(*_RUN_TIME, package=package) != _read(*_RUN_TIME) else None


def hashed_files() -> dict[str, str]:
    """Give every file whose code is named by what it does."""
    return _read("architectures", "differential", *_RUN_TIME)


def runner_code() -> str:
    """Name the code that runs and watches the tests, so that its results are not reused after a change."""
    return digest(_read("matrix"))


@cache
def models_code() -> str:
    """Name the code that decides the results of `kvcompat models`."""
    return _name_code({name: text for name, text in hashed_files().items() if _OF_MODELS.match(name)})


@cache
def comparing_code() -> str:
    """Name the code that compares a model on two releases, beyond what `models_code` names."""
    files = _read("architectures", "differential")
    return _name_code({name: text for name, text in files.items() if _OF_COMPARISONS.match(name)})
