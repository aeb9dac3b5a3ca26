"""Runs uv, and turns its failures into one clear message each."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from subprocess import CompletedProcess

from packaging.version import Version
from uv import find_uv_bin

from ..errors import BrokenReleaseError, InputError, SetupError
from ..system.pip_settings import pip_setting
from ..system.processes import Children, environment_without
from ..system.store import Store

# These would install something other than what was asked for, or somewhere else.
_IGNORED = ("PYTHON", "VIRTUAL_ENV", "UV_OVERRIDE", "UV_CONSTRAINT", "UV_SYSTEM_PYTHON", "UV_TORCH", "UV_VENV")
_RESOLVER_INPUT = re.compile(r"UV_(\w*INDEX(_URL|_STRATEGY)?|FIND_LINKS|EXCLUDE\w*|RESOLUTION|PRERELEASE)")
_DEFAULT_INDEX = re.compile(r"(?m)^[^#\n]*(?<![\w-])(index-url\s*=|default\s*=\s*true)")


class Installer:
    def __init__(self, store: Store, children: Children) -> None:
        self._store, self._children = store, children
        self._unreachable: SetupError | None = None
        self._has_asked_index = False
        self._env = {**environment_without(*_IGNORED), "GIT_TERMINAL_PROMPT": "0", "UV_NO_WRAP": "1"}
        # Otherwise building hqq's wheel also tries to compile CUDA kernels that a cache does not use.
        self._env.setdefault("DISABLE_CUDA", "1")
        self._config = _uv_config()
        has_index = self._env.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} or _DEFAULT_INDEX.search(self._config)
        if not has_index and (index := pip_setting("index-url")):
            self._env["UV_DEFAULT_INDEX"] = index

    @property
    def inputs(self) -> dict[str, str]:
        """The settings that decide what an install gets."""
        variables = {name: value for name, value in self._env.items() if _RESOLVER_INPUT.fullmatch(name)}
        return {**variables, "uv.toml": self._config}

    def attempt(self, *arguments: str | Path) -> CompletedProcess[str]:
        # In the store, uv does not pick up the caller's project and its overrides.
        command = [find_uv_bin(), "--color=never", "--no-progress", *arguments]
        return self._children.run(command, cwd=self._store.folder(), env=self._env)

    def create_venv(self, folder: Path, python: Path) -> Path:
        """Make an empty environment and return its interpreter."""
        done = self.attempt("venv", "--no-project", "--allow-existing", "--python", python, folder)
        if done.returncode:
            raise SetupError(f"cannot create an environment from {python}: {_cause(done.stderr)}")
        return folder / "bin" / "python"

    def install_release(self, python: Path, arguments: Sequence[str | Path], version: Version) -> None:
        """Install an environment. Once one has been, uv's cache is fresh enough for the others of this run."""
        # Some mirrors forbid caching, and uv then resolves and builds everything again for each release.
        if self._has_asked_index:
            done = self.attempt("pip", "install", "--offline", "--python", python, *arguments)
            if not done.returncode and "is yanked" not in " ".join(done.stderr.split()):
                return
        self.install(python, arguments, what=f"transformers {version}", version=version)
        self._has_asked_index = True

    def install(self, python: Path, arguments: Sequence[str | Path], *, what: str, version: Version | None) -> None:
        """Install `what`. With `version`, failures of that transformers release are told apart."""
        if self._unreachable:  # Every further release would wait through the same retries.
            raise self._unreachable
        done = self.attempt("pip", "install", "--python", python, *arguments)
        output = " ".join(done.stderr.split())
        if version and (yanked := re.search(r"`transformers==[^`]*` is yanked( \(reason: .*?\"\))?", output)):
            raise InputError(f"transformers {version} is yanked{yanked[1] or ''}; choose another patch")
        if not done.returncode:
            return
        if version and "there is no version of transformers==" in output:
            raise InputError(f"transformers {version} does not exist on the package index")
        if needs := re.search(r"Python version \(([\d.]+)\) does not satisfy Python ?([^ ]+)", output):
            raise SetupError(
                f"{what} needs Python {needs[2].rstrip(',')}, and torch runs on {needs[1]}; "
                "name a newer interpreter with --torch-from"
            )
        # uv asks for several packages' pages at once, and names whichever fails first.
        if version and (url := re.search(r"Failed to fetch:? `?([^`\s]+)/[\w.-]+/`?\s", output)):
            self._unreachable = SetupError(f"cannot reach the package index at {url[1]}: {_cause(done.stderr)}")
            raise self._unreachable
        kind = BrokenReleaseError if version and "No solution found" in output else SetupError
        raise kind(f"cannot install {what}: {output[-1500:]}")


def _uv_config() -> str:
    """Return the text of the user's and the system's uv.toml."""
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    folders = [home, *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/etc"]
    chosen = os.environ.get("UV_CONFIG_FILE")
    paths = [Path(chosen)] if chosen else [Path(folder, "uv", "uv.toml") for folder in folders]
    return "\n".join(path.read_text(errors="replace") for path in paths if os.access(path, os.R_OK))


def _cause(stderr: str) -> str:
    lines = stderr.strip().splitlines() or ["no output"]
    return re.sub(r"^\W*(caused by:|cause:|error:)?\s*", "", lines[-1], flags=re.IGNORECASE)
