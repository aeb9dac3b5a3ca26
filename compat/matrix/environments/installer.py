"""Runs uv, and turns its failures into one clear message each."""

import re
from collections.abc import Sequence
from pathlib import Path
from subprocess import CompletedProcess

from packaging.version import Version

from ..errors import BrokenReleaseError, InputError, SetupError
from ..system.indexes import read_index_settings
from ..system.processes import Children, environment_without
from ..system.store import Store

# These would install something other than what was asked for, or somewhere else.
_IGNORED = ("PYTHON", "VIRTUAL_ENV", "UV_OVERRIDE", "UV_CONSTRAINT", "UV_SYSTEM_PYTHON", "UV_TORCH", "UV_VENV")
_RESOLVER_INPUT = re.compile(r"UV_(\w*INDEX(_URL|_STRATEGY)?|FIND_LINKS|EXCLUDE\w*|RESOLUTION|PRERELEASE)")
_REFUSED_LOGIN = re.compile(r"\b(401 Unauthorized|403 Forbidden)")


class Installer:
    def __init__(self, store: Store, children: Children) -> None:
        self._store, self._children = store, children
        self._unreachable: SetupError | None = None
        self._has_asked_index = False
        self._env = {**environment_without(*_IGNORED), "GIT_TERMINAL_PROMPT": "0", "UV_NO_WRAP": "1"}
        # Otherwise building hqq's wheel also tries to compile CUDA kernels that a cache does not use.
        self._env.setdefault("DISABLE_CUDA", "1")
        self._settings = read_index_settings()
        # The settings have these under uv's present names.
        self._env.pop("UV_INDEX_URL", None)
        self._env.pop("UV_EXTRA_INDEX_URL", None)
        self._env |= self._settings.variables

    @property
    def inputs(self) -> dict[str, str]:
        """The settings that decide what an install gets."""
        variables = {name: value for name, value in self._env.items() if _RESOLVER_INPUT.fullmatch(name)}
        return {**variables, "uv.toml": self._settings.uv_config}

    def attempt(self, *arguments: str | Path) -> CompletedProcess[str]:
        from uv import find_uv_bin  # `run --here` works without it.

        # In the store, uv does not pick up the caller's project and its overrides.
        command = [find_uv_bin(), "--color=never", "--no-progress", *arguments]
        if not self._settings.indexes and arguments[:2] in (("pip", "install"), ("pip", "compile")):
            command += [] if "--no-index" in arguments else ["--no-index"]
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
        self._run("install", python, arguments, what, version)

    def resolve(self, python: Path, arguments: Sequence[str | Path], *, what: str, version: Version | None) -> None:
        """Choose versions without installing them. It fails as `install` does."""
        self._run("compile", python, arguments, what, version)

    def _run(
        self, verb: str, python: Path, arguments: Sequence[str | Path], what: str, version: Version | None
    ) -> None:
        if self._unreachable:  # Every further release would wait through the same retries.
            raise self._unreachable
        done = self.attempt("pip", verb, "--python", python, *arguments)
        output = " ".join(done.stderr.split())
        if version and (yanked := re.search(r"`transformers==[^`]*` is yanked( \(reason: .*?\"\))?", output)):
            raise InputError(f"transformers {version} is yanked{yanked[1] or ''}; choose another patch")
        if not done.returncode:
            return
        if refused := _REFUSED_LOGIN.search(output):  # uv words this as a conflict between versions.
            raise SetupError(
                f"cannot install {what}: a package index refused the login ({refused[1]}): {output[-800:]}"
            )
        if version and "there is no version of transformers==" in output:
            raise InputError(f"transformers {version} does not exist on the package index")
        if needs := re.search(r"Python version \(([\d.]+)\) does not satisfy Python ?([^ ]+)", output):
            raise SetupError(
                f"{what} needs Python {needs[2].rstrip(',')}, and torch runs on {needs[1]}; "
                "name a newer interpreter with --torch-from"
            )
        if wheel := re.search(r"Failed to (?:download and )?build `(tokenizers|safetensors)(==[^`]*)?`", output):
            raise SetupError(
                f"{what} needs {wheel[1]}{wheel[2] or ''}, which has no wheel for this Python and did not compile; "
                f"name an older interpreter, such as Python 3.11, with --torch-from. uv said: {_cause(done.stderr)}"
            )
        # uv asks for several packages' pages at once, and names whichever fails first.
        if version and (url := re.search(r"Failed to fetch:? `?([^`\s]+)/[\w.-]+/`?\s", output)):
            self._unreachable = SetupError(f"cannot reach the package index at {url[1]}: {_cause(done.stderr)}")
            raise self._unreachable
        kind = BrokenReleaseError if version and "No solution found" in output else SetupError
        raise kind(f"cannot install {what}: {output[-1500:]}")


def _cause(stderr: str) -> str:
    lines = stderr.strip().splitlines() or ["no output"]
    return re.sub(r"^\W*(caused by:|cause:|error:)?\s*", "", lines[-1], flags=re.IGNORECASE)
