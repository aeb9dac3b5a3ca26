"""Finds a project, and names the state of its code."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..system.files import digest, repository_root
from ..system.listing import user_files
from ..system.processes import environment_without
from .declarations import without_ranges
from .requirement_files import REQUIREMENT_FILES

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

_CODE = re.compile(r".*\.(pyi?|pyx|ipynb|sh|bash|mk|toml|ini|cfg|c|cc|cpp|cu|cuh|h|hpp|rs)|Makefile")
# Prose, the settings of other tools, lock files, which `pin --write` outdates, and kvcompat's own records.
_NO_INPUT = re.compile(r"(.*/)?\..*|.*\.(md|rst|lock)|(LICENSE|NOTICE).*|matrix\.toml|models\.json")


def find_root(start: Path) -> Path | None:
    """Return the nearest folder of this repository with a build file, or else with a requirements file."""
    folders = []
    for folder in (start, *start.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    for names in (BUILD_FILES, REQUIREMENT_FILES):
        for folder in folders:
            if any((folder / name).is_file() for name in names):
                return folder
    return None


def source_files(root: Path) -> list[Path]:
    outputs = root / "build", root / "dist"
    files = (path for path in user_files(root) if path.is_file() and path.name != ".git")
    return [path for path in files if not any(map(path.is_relative_to, outputs))]


def code_files(root: Path) -> list[Path]:
    return _only_code(source_files(root))


def command_files(root: Path | None, command: Sequence[str], folder: Path) -> list[Path]:
    """List the code that a command may run: the project's, or else the working folder's, and what it names."""
    files = code_files(root) if root else _only_code(path for path in folder.iterdir() if path.is_file())
    return sorted({*files, *_only_code(_named_files(command, folder))})


def _named_files(command: Sequence[str], folder: Path) -> list[Path]:
    files = []
    for argument in {*command, *(word for text in command for word in re.split(r"[\s;|&<>'\"]+", text))}:
        path = folder / re.sub(r"^--[\w-]+=|::.*", "", argument)
        with suppress(OSError):  # The program after `-c` may be too long for a name.
            files += [path] if path.is_file() else []
    return sorted(set(files))


def _only_code(paths: Iterable[Path]) -> list[Path]:
    code = (path for path in paths if _CODE.fullmatch(path.name) or _lists_requirements(path) or _is_script(path))
    return [path for path in code if path.name != "matrix.toml"]


def _lists_requirements(path: Path) -> bool:
    return path.suffix in (".txt", ".in") and ("requirements" in path.name or path.parent.name == "requirements")


def _is_script(path: Path) -> bool:
    if not path.suffix:
        with suppress(OSError), path.open("rb") as stream:
            return stream.read(2) == b"#!"
    return False


def declares_requirements(path: Path) -> bool:
    return path.name in BUILD_FILES or _lists_requirements(path)


def read_code(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="backslashreplace").replace("\r\n", "\n")
    except OSError:
        return ""


def content(path: Path) -> str:
    """Digest a file of code. Its line endings do not count, nor its range of transformers, which `--write` changes."""
    if declares_requirements(path):
        with suppress(InputError):  # A file that cannot be read as text counts whole.
            return digest(without_ranges(path).replace("\r\n", "\n"))
    return digest(read_code(path))


def tracked_data(root: Path) -> dict[str, str]:
    """Name the content of the other files that git tracks, since a test may read any of them. Outputs are untracked."""

    def git(*arguments: str, lines: Iterable[str] = ()) -> list[str]:
        command, text = ["git", "-c", "core.quotePath=false", *arguments], "".join(f"{line}\n" for line in lines)
        options = {"cwd": root, "env": environment_without("GIT_"), "errors": "surrogateescape"}
        return list(subprocess.run(command, input=text, capture_output=True, **options).stdout.splitlines())  # type: ignore[call-overload]

    if not (shutil.which("git") and repository_root(root)):
        return {}
    paths = [root / name for name in git("ls-files") if not _NO_INPUT.fullmatch(name) and (root / name).is_file()]
    data = sorted(set(paths).difference(_only_code(paths)))
    names = [path.relative_to(root).as_posix() for path in data]
    return dict(zip(names, git("hash-object", "--stdin-paths", lines=map(str, data)), strict=False))


def code_digest(root: Path) -> str:
    """The same in every checkout of the same code."""
    return digest([(path.relative_to(root).as_posix(), content(path)) for path in code_files(root)])
