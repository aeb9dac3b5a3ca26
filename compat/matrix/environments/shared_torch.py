"""One torch for all releases: borrowed from an interpreter, or else installed once."""

import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import InputError, SetupError
from ..record.config import SHARED_PACKAGES, bundled_matrix
from ..system.files import digest, user_path
from ..system.pip_settings import pip_setting
from ..system.processes import Children
from ..system.settings import Settings
from ..system.store import Store
from .installer import Installer
from .interpreters import OLDEST_PYTHON, Interpreter, inspect_interpreter, top_level_paths

# The newest transformers needs this much.
TORCH_REQUIREMENT = "torch>=2.6"


def _measured_torch() -> str:
    """An index's newest torch may break releases in ways that the shipped results do not know."""
    measured = [Version(block.platform.torch.partition("+")[0]) for block in bundled_matrix().measured]
    return f"{TORCH_REQUIREMENT},<={max(measured)}" if measured else TORCH_REQUIREMENT


@dataclass(frozen=True)
class SharedTorch:
    interpreter: Interpreter
    versions: dict[str, str]  # Of torch, flash-attn and everything that they need.
    needs: tuple[str, ...]
    links: Path  # Holds those packages alone, so that Python's transformers and plugins stay out.

    @property
    def link(self) -> str:
        """The text of a .pth file that gives an environment this torch."""
        return f"import site; site.addsitedir({str(self.links)!a})\n"


class TorchProvider:
    def __init__(
        self, settings: Settings, store: Store, children: Children, installer: Installer, notify: Callable[[str], None]
    ) -> None:
        self._device = "cpu" if settings.emulator else settings.device
        self._store, self._children = store, children
        self._installer, self._notify = installer, notify
        self._lock = threading.Lock()
        self._outcome: SharedTorch | SetupError | None = None
        self.interpreter = self._named(settings.torch_from) if settings.torch_from else self._found()

    def _named(self, name: str) -> Interpreter:
        interpreter = inspect_interpreter(name, self._children)
        if interpreter.minor < OLDEST_PYTHON:
            raise InputError(f"{name} is Python {interpreter.version}, and the suite needs 3.10 or newer")
        if interpreter.distribution("torch") is None:
            raise InputError(f"{name} has no torch to borrow")
        return interpreter

    def _found(self) -> Interpreter:
        running = inspect_interpreter(sys.executable, self._children)
        if running.distribution("torch") is None:
            # nox and pipx run this code in an environment of its own, so the user's is another.
            path = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
            if other := shutil.which("python3", path=os.pathsep.join(path)):
                with suppress(InputError):
                    return self._named(other)
        return running

    def get(self, before_install: Callable[[], None]) -> SharedTorch:
        """`before_install` can raise to spare a download that would be of no use."""
        with self._lock:
            if self._outcome is None:
                torch_python = self.interpreter
                if torch_python.distribution("torch") is None:
                    torch_python = self._installed(before_install)
                self._outcome = self._borrow(torch_python)
            if isinstance(self._outcome, SetupError):
                raise self._outcome
            return self._outcome

    def _borrow(self, torch_python: Interpreter) -> SharedTorch:
        packages, needs = torch_python.closure(SHARED_PACKAGES)
        versions = {name: package.version for name, package in packages.items()}
        paths = {path.name: path for package in packages.values() for path in top_level_paths(package)}
        # Reinstalling a package rewrites its metadata folder, even when the version stays.
        installed = [path.stat().st_mtime_ns for name, path in sorted(paths.items()) if name.endswith("-info")]

        def link(folder: Path) -> None:
            # By this name Hypothesis and other tools tell a library from the user's own code.
            (folder / "site-packages").mkdir()
            for name, path in paths.items():
                (folder / "site-packages" / name).symlink_to(path)

        links = (
            self._store.built("torch", digest(torch_python.identity, versions, paths, installed), link)
            / "site-packages"
        )
        limits = {f"{need.name}{need.specifier}" for need in needs if canonicalize_name(need.name) != "transformers"}
        return SharedTorch(torch_python, versions, tuple(sorted(limits)), links)

    def _installed(self, before_install: Callable[[], None]) -> Interpreter:
        local = self._local_wheel()

        def build(folder: Path) -> None:
            before_install()
            python = self._installer.create_venv(folder, self.interpreter.executable)
            for notice, arguments in [local] if local else self._remote_sources():
                self._notify(notice)
                try:
                    self._installer.install(python, arguments, what="torch", version=None)
                except SetupError as error:
                    failure = error
                else:
                    return
            self._outcome = failure
            raise failure

        name = digest(
            self.interpreter.identity, local[1] if local else (self._device, _measured_torch()), self._installer.inputs
        )
        return inspect_interpreter(str(self._store.built("bases", name, build)), self._children)

    def _local_wheel(self) -> tuple[str, list[str]] | None:
        places = [*pip_setting("find-links").split(), *filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))]
        options = [f"--find-links={place if '://' in place else user_path(place).absolute()}" for place in places]
        # Given a range, uv would prefer the index's newer CUDA build, so ask for the exact version.
        for option in options:
            done = self._installer.attempt(
                *("pip", "install", "--dry-run", "--no-index", "--no-deps", "--target", self._store.folder("empty")),
                *("--python", self.interpreter.executable, option, TORCH_REQUIREMENT),
            )
            found = re.search(r"^ \+ (torch==\S+)", done.stderr, re.MULTILINE)
            if found and not (self._device == "cuda" and found[1].endswith("+cpu")):
                return f"Installing {found[1]} from pip's find-links, once for all releases", [option, found[1]]
        return None

    def _remote_sources(self) -> Iterator[tuple[str, list[str]]]:
        backend = "cpu" if self._device == "cpu" else "auto"
        yield (
            f"Installing a {self._device.upper()} build of torch from PyTorch's index, once for all releases",
            [f"--torch-backend={backend}", _measured_torch()],
        )
        size = " That is a CUDA build: about 3 GB to download." if sys.platform == "linux" else ""
        yield (
            f"PyTorch's index did not serve it, so torch comes from the default index.{size} "
            "To borrow one instead, press Ctrl-C and use --torch-from PYTHON.",
            [_measured_torch()],
        )
