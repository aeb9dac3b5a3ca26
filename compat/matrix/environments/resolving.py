"""Tells uv what an environment must hold, and chooses versions where its first choice will not do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ..record.config import OWN_NAMES, SHARED_PACKAGES
from ..system.store import Store
from .installer import Installer
from .shared_torch import SharedTorch

Locked = Mapping[str, Sequence[str]]  # Versions to keep wherever they fit, by package.


@dataclass(frozen=True)
class Limits:
    """A project's own overrides and constraints."""

    overrides: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()


NO_LIMITS = Limits()


def write_list(store: Store, path: Path, lines: Sequence[str]) -> Path:
    """Write a file for one of uv's options. uv splits their paths at spaces, and it runs in the store."""
    path.write_text("\n".join(lines), encoding="utf-8")
    return path.relative_to(store.root)


@dataclass(frozen=True)
class Order:
    """One environment's requirements. Its files are written to `folder`, which is in the store."""

    store: Store
    folder: Path
    torch: SharedTorch
    transformers: str
    packages: Sequence[str]
    limits: Limits = NO_LIMITS

    def arguments(self, pins: Sequence[str] = ()) -> list[str]:
        return [*self._options(SHARED_PACKAGES, pins), self.transformers, *self.packages]

    def _options(self, excluded: Sequence[str], pins: Sequence[str] = ()) -> list[str]:
        files = {
            # uv cannot see the shared torch or the copy of kvcompat, and would install others.
            "excludes": [*excluded, *OWN_NAMES],
            # What the release installs hides torch's own copy, so it has to suit torch as well.
            "constraints": [*self.torch.needs, *self.limits.constraints, *pins],
            # Otherwise uv would move transformers to fit a package's cap, or take an old release of the package.
            "overrides": [self.transformers, *self.limits.overrides],
        }
        return [f"--{kind}={self._write(kind, lines)}" for kind, lines in files.items()]

    def _write(self, name: str, lines: Sequence[str]) -> Path:
        return write_list(self.store, self.folder / f"{name}.txt", lines)

    def choose(
        self, installer: Installer, locked: Locked, *, what: str, version: Version | None, fit_torch: bool = False
    ) -> list[str]:
        """Return a pin for each package. With `fit_torch`, they all accept the shared torch."""
        wanted, excluded = [self.transformers, *self.packages], list(SHARED_PACKAGES)
        if fit_torch:
            wanted.append(f"torch @ {self._stand_in_for_torch().as_uri()}")
            excluded.remove("torch")
        # uv keeps the versions that its output file already has, as far as it can.
        chosen = self._write("chosen", [f"{name}=={found}" for name in locked for found in locked[name]])
        arguments = [str(self._write("wanted", wanted)), f"--output-file={chosen}", *self._options(excluded)]
        installer.resolve(self.torch.interpreter.executable, arguments, what=what, version=version)
        return re.findall(r"(?m)^[\w.-]+==[^\s;]+", (self.store.root / chosen).read_text(encoding="utf-8"))

    def _stand_in_for_torch(self) -> Path:
        """The shared build may be on no index, and only its version matters here."""
        folder = self.folder / "torch-version"
        folder.mkdir(exist_ok=True)
        (folder / "pyproject.toml").write_text(f'[project]\nname = "torch"\nversion = "{self.torch.versions["torch"]}"')
        return folder
