"""Where a release's code comes from, fixed to one revision before anything is installed."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from ..errors import InputError, SetupError
from ..system.files import digest, file_hash, user_path
from ..system.processes import Children, environment_without

MAX_SOURCE_FILES = 100_000

_NOT_SOURCE = re.compile(r"\..*|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Source:
    """`revision` is what a result for main names: a commit, a digest of the content, or both."""

    requirement: str = ""
    revision: str = ""
    folder: Path | None = None
    files: tuple[str, ...] = ()

    def installable(self, scratch: Path) -> str:
        if self.folder is None:
            return self.requirement
        # Building in place would write to the user's folder, and reuse its stale build/.
        for name in self.files:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.folder / name, scratch / name)
        return f"transformers @ {scratch.as_uri()}"


def release_source(version: Version) -> Source:
    return Source(f"transformers=={version}")


def local_wheel_hashes(requirements: Iterable[str]) -> list[str]:
    urls = [urlparse(Requirement(text).url or "") for text in requirements]
    return [file_hash(Path(url2pathname(url.path))) for url in urls if url.scheme == "file"]


def main_source(setting: str, relative_to: Path, children: Children) -> Source:
    """Resolve a git URL (with an optional @ref), a folder or a wheel."""
    if re.match(r"[a-z+]+://", setting):
        return _from_git(setting.removeprefix("git+"), children)
    path = (relative_to / user_path(setting)).resolve()
    if setting and path.is_dir():
        return _from_folder(path, children)
    if path.suffix == ".whl" and path.is_file():
        try:
            name = parse_wheel_filename(path.name)[0]
        except InvalidWheelFilename:
            name = None
        if name != "transformers":
            raise InputError(f"main: {path} is not a wheel of transformers")
        return Source(f"transformers @ {path.as_uri()}", f"sha256.{file_hash(path)[:16]}")
    raise InputError(f"main: {setting!r} is not a git URL, a folder or a wheel")


def _git(children: Children, *arguments: str, cwd: Path) -> tuple[bool, str]:
    env = {**environment_without("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"), "GIT_TERMINAL_PROMPT": "0"}
    done = children.run(["git", *arguments], cwd=cwd, env=env, timeout=120)
    return (False, done.stderr) if done.returncode else (True, done.stdout)


def _from_git(url: str, children: Children) -> Source:
    if with_ref := re.fullmatch(r"([a-z+]+://[^/]*/.+)@([^@]+)", url):
        url, ref = with_ref.groups()
    else:
        ref = "HEAD"
    commit = ref
    if not re.fullmatch(r"[0-9a-f]{40}", ref):
        # An annotated tag is an object of its own, and `^{}` is the commit behind it.
        names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
        reached, output = _git(children, "ls-remote", "--", url, *names, cwd=Path("/"))
        if not reached:
            reason = next(iter(output.strip().splitlines()), "no answer")
            raise SetupError(f"cannot reach {url}: {reason}")
        commits = {line.split()[1]: line.split()[0] for line in output.splitlines()}
        commit = next((commits[name] for name in names if name in commits), "")
        if not commit:
            raise InputError(f"main: {url} has no branch, tag or other reference {ref!r}")
    return Source(f"transformers @ git+{url}@{commit}", commit)


def _from_folder(folder: Path, children: Children) -> Source:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(f"main: {folder} has no pyproject.toml or setup.py")
    files = _source_files(folder)
    content = f"content.{digest([(name, file_hash(folder / name)) for name in files])}"
    if (folder / ".git").exists():
        has_commit, commit = _git(children, "rev-parse", "HEAD", cwd=folder)
        if has_commit:
            content = f"{commit.strip()}+{content}"
    return Source(revision=content, folder=folder, files=files)


def _source_files(folder: Path) -> tuple[str, ...]:
    files: list[str] = []
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        outputs = ("build", "dist") if here == folder else ()
        folders[:] = [
            name
            for name in folders
            if not (_NOT_SOURCE.fullmatch(name) or name in outputs or (here / name / "pyvenv.cfg").exists())
        ]
        files += [
            str((here / name).relative_to(folder)) for name in names if name != ".git" and (here / name).is_file()
        ]
        if len(files) > MAX_SOURCE_FILES:
            raise InputError(f"main: {folder} holds more than the limit of {MAX_SOURCE_FILES:,} files")
    return tuple(sorted(files))
