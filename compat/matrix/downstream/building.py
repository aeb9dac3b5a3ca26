"""Builds a project into a folder that every release's environment can put on its path."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from ..environments.installer import Installer
from ..environments.resolving import write_list
from ..environments.shared_torch import SharedTorch
from ..errors import SetupError
from ..logins import MASK
from ..record.config import SHARED_PACKAGES
from ..system.files import digest, repository_root
from ..system.processes import environment_without
from ..system.store import Store
from .declarations import read_pyproject, table_at
from .project import source_files

_WANTS_TORCH = re.compile(r"No module named|(torch|flash-attn)<0")
_SCRIPT = "#!/usr/bin/env python\nimport sys\nfrom importlib.metadata import EntryPoint\nsys.exit({!r}.load()())\n"


@dataclass(frozen=True)
class Builder:
    store: Store
    installer: Installer
    torch: SharedTorch
    notify: Callable[[str], None]

    def built(self, source: Path) -> tuple[Path, metadata.Distribution]:
        """Return the folder for sys.path, and the package with its requirements."""
        files = source_files(source)
        states = [(path, path.stat().st_size, path.stat().st_ctime_ns) for path in files]
        key = digest(states, self.torch.links, self.installer.inputs)
        texts: list[str] = []
        folder = self.store.built("projects", key, lambda new: texts.append(self._build(source, files, new)))
        (package,) = metadata.distributions(path=[str(folder / "site-packages")])
        if not texts and any(MASK in need for need in package.requires or ()):
            with tempfile.TemporaryDirectory(dir=self.store.folder("empty")) as scratch:
                texts.append(self._build(source, files, Path(scratch)))
        return folder / "site-packages", _WithLogins(package, texts[0]) if texts else package

    def _build(self, source: Path, files: Sequence[Path], folder: Path) -> str:
        """Return the package's metadata."""
        self.notify(f"Building {source}")
        site = folder / "site-packages"
        with tempfile.TemporaryDirectory(dir=folder) as name:
            # Building in place would write to the user's folder, and reuse its stale build/.
            scratch = Path(name)
            copy_project(source, files, scratch / "source")
            arguments: list[str | Path] = ["--no-deps", "--no-sources", f"--target={site}", scratch / "source"]
            # An isolated build would download a torch of its own, and compile against that one.
            no_torch = self._option("build-constraints", scratch, [f"{name}<0" for name in SHARED_PACKAGES])
            try:
                python = self.torch.interpreter.executable
                self.installer.install(python, [no_torch, *arguments], what=str(source), version=None)
            except SetupError as error:
                if not _WANTS_TORCH.search(str(error)):
                    raise
                python = self._python_with_torch(source, scratch)
                self.installer.install(python, ["--no-build-isolation", *arguments], what=str(source), version=None)
        (package,) = metadata.distributions(path=[str(site)])
        # The project's commands must run on whichever release's Python is first on the PATH.
        for entry in package.entry_points.select(group="console_scripts"):
            (site / "bin" / entry.name).write_text(_SCRIPT.format(entry))
        return package.read_text("METADATA") or ""

    def _python_with_torch(self, source: Path, scratch: Path) -> Path:
        """Many a setup.py also imports these tools without declaring them."""
        python = self.installer.create_venv(scratch / "tools", self.torch.interpreter.executable)
        tools = ["ninja", "numpy", "packaging", "psutil", "setuptools", "wheel"]
        tools += table_at(read_pyproject(source), "build-system").get("requires", [])
        arguments = [self._option("excludes", scratch, SHARED_PACKAGES), "--", *tools]
        self.installer.install(python, arguments, what="build tools", version=None)
        (next(scratch.glob("tools/lib/*/site-packages")) / "zz_shared_torch.pth").write_text(self.torch.link)
        return python

    def _option(self, name: str, scratch: Path, lines: Sequence[str]) -> str:
        return f"--{name}={write_list(self.store, scratch / f'{name}.txt', lines)}"


class _WithLogins(metadata.Distribution):
    """A package with its metadata as it was built. The stored copy has the logins of its requirements masked."""

    def __init__(self, stored: metadata.Distribution, text: str) -> None:
        self._stored, self._text = stored, text

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else self._stored.read_text(filename)

    def locate_file(self, path: Any) -> Any:
        return self._stored.locate_file(path)


def copy_project(source: Path, files: Sequence[Path], copy: Path) -> None:
    """The version may come from a tag, and a setup.py may run git, so the copy gets a repository of its own."""

    def git(*arguments: str | Path) -> bool:
        command: list[str | Path] = ["git", *arguments]
        return subprocess.run(command, env=environment_without("GIT_"), capture_output=True).returncode == 0

    top = repository_root(source)
    is_cloned = top and shutil.which("git") and git("clone", "--shared", "--no-checkout", top, copy)
    for path in files:
        (copy / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(source))
    if is_cloned:  # setuptools-scm packs the files that git lists.
        git("-C", copy, "add", "--all")
