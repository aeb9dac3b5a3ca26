"""Builds a project into a folder that every release's environment can put on its path."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..environments.installer import Installer
from ..environments.shared_torch import SharedTorch
from ..errors import SetupError
from ..system.files import digest, repository_root
from ..system.processes import environment_without
from ..system.store import Store
from .project import source_files

_SCRIPT = "#!/usr/bin/env python\nimport sys\nfrom importlib.metadata import EntryPoint\nsys.exit({!r}.load()())\n"


@dataclass(frozen=True)
class Builder:
    store: Store
    installer: Installer
    torch: SharedTorch
    notify: Callable[[str], None]

    def built(self, source: Path) -> Path:
        files = source_files(source)
        states = [(path, path.stat().st_size, path.stat().st_ctime_ns) for path in files]
        key = digest(states, self.torch.links, self.installer.inputs)
        return self.store.built("projects", key, lambda folder: self._build(source, files, folder)) / "site-packages"

    def _build(self, source: Path, files: Sequence[Path], folder: Path) -> None:
        self.notify(f"Building {source}")
        site = folder / "site-packages"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # Building in place would write to the user's folder, and reuse its stale build/.
            copy = Path(scratch, "source")
            copy_project(source, files, copy)
            arguments: list[str | Path] = ["--no-deps", "--no-sources", f"--target={site}", copy]
            try:
                self.installer.install(self.torch.interpreter.executable, arguments, what=str(source), version=None)
            except SetupError as error:
                if "No module named" not in str(error):
                    raise
                python = self._python_with_torch(Path(scratch, "tools"))
                self.installer.install(python, ["--no-build-isolation", *arguments], what=str(source), version=None)
        _rewrite_scripts(site)

    def _python_with_torch(self, folder: Path) -> Path:
        """Many a setup.py imports torch without declaring that."""
        python = self.installer.create_venv(folder, self.torch.interpreter.executable)
        tools = ["ninja", "numpy", "packaging", "psutil", "setuptools", "wheel"]
        self.installer.install(python, tools, what="build tools", version=None)
        (next(folder.glob("lib/*/site-packages")) / "zz_shared_torch.pth").write_text(self.torch.link)
        return python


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


def _rewrite_scripts(site: Path) -> None:
    """The project's commands must run on whichever release's Python is first on the PATH."""
    for package in metadata.distributions(path=[str(site)]):
        for entry in package.entry_points.select(group="console_scripts"):
            (site / "bin" / entry.name).write_text(_SCRIPT.format(entry))
