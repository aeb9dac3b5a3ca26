"""Packages that compile a C++ or CUDA extension on first use, which all releases therefore share."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..record.config import requirement_name
from ..system.files import digest
from ..system.processes import Children
from ..system.settings import Settings
from ..system.store import Store
from .installer import Installer
from .interpreters import Interpreter
from .shared_torch import SharedTorch

_MODULES = {"quanto": "quanto", "optimum-quanto": "optimum.quanto"}
_FIRST_USE = "import torch, {}; torch.ops.quanto.unpack(torch.zeros(1, 1, dtype=torch.uint8, device={!r}), 4)"
_KINDS = ("cpp", "cuda", "hip")  # quanto builds each in a folder beside its sources.
_LONGEST_COMPILE_SECONDS = 1800
_LONGEST_LOAD_SECONDS = 60


def has_compiler() -> bool:
    return shutil.which((os.environ.get("CXX", "").split() or ["c++"])[0]) is not None


def has_nvcc() -> bool:
    """It looks where torch does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    search_path = f"{home}/bin" if home else os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    return shutil.which("nvcc", path=search_path) is not None


def can_compile(settings: Settings) -> bool:
    return has_compiler() and (settings.device == "cpu" or (has_nvcc() and not settings.emulator))


def use_once(
    interpreter: Interpreter,
    variables: Mapping[str, str],
    device: str,
    children: Children,
    on_start: Callable[[], None],
) -> None:
    """Have an installed quanto compile where it would by itself, so that no test runs out of time."""
    for name, module in _MODULES.items():
        if interpreter.distribution(name):
            on_start()
            command: list[str | Path] = [interpreter.executable, "-c", _FIRST_USE.format(module, device)]
            children.run(command, cwd=Path("/"), env=variables, timeout=_LONGEST_COMPILE_SECONDS)


@dataclass(frozen=True)
class Extension:
    name: str
    folder: Path  # Goes on sys.path. The build records its sources' paths, so copies would compile again.
    build: Path  # Outside `folder`, because every load writes to it.
    device: str = "cpu"

    @property
    def variables(self) -> dict[str, str]:
        # Only the oldest of them leaves the place to torch, which adds the extension's name.
        return {"TORCH_EXTENSIONS_DIR": str(self.build.parent)} if self.name == "quanto" else {}

    @property
    def needs_compiling(self) -> bool:
        return not any(self.build.glob("*.so"))

    def compile(self, python: Path, variables: Mapping[str, str], store: Store, children: Children) -> None:
        """Compile before the tests start, so that none runs out of time. They report a failure themselves."""
        lock = self.build / "lock"  # torch waits for ever on that of a process that was killed.
        with store.editing(self.build):
            with suppress(FileNotFoundError):
                if self.needs_compiling or time.time() - lock.stat().st_mtime > _LONGEST_LOAD_SECONDS:
                    lock.unlink()
            if self.needs_compiling:
                command: list[str | Path] = [python, "-c", _FIRST_USE.format(_MODULES[self.name], self.device)]
                try:
                    with store.editing(store.folder("compiled")):  # One at a time, since each takes gigabytes.
                        children.run(command, cwd=self.build, env=variables, timeout=_LONGEST_COMPILE_SECONDS)
                finally:
                    lock.unlink(missing_ok=True)


def shared_extensions(
    packages: Iterable[str], torch: SharedTorch, store: Store, installer: Installer, device: str = "cpu"
) -> list[Extension]:
    named = {requirement_name(text): text for text in packages}
    return [_install(name, text, torch, store, installer, device) for name, text in named.items() if name in _MODULES]


def _install(
    name: str, requirement: str, torch: SharedTorch, store: Store, installer: Installer, device: str
) -> Extension:
    key = f"{name}-{digest(requirement, torch.links, installer.inputs, _KINDS)}"
    builds = {kind: store.folder("compiled", key, f"quanto_{kind}") for kind in _KINDS}

    def install(folder: Path) -> None:
        arguments = ["--no-deps", f"--target={folder}", requirement]
        installer.install(torch.interpreter.executable, arguments, what=requirement, version=None)
        for kind, build in builds.items():
            for source in folder.glob(f"**/{kind}/unpack.c*"):
                source.with_name("build").symlink_to(build)

    return Extension(name, store.built("shared", key, install), builds["cuda" if device == "cuda" else "cpp"], device)
