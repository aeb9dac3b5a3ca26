"""Checks out an earlier commit of the project in another folder, and moves a job there."""

import os
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...matrix.downstream.job import Job
from ...matrix.errors import InputError
from ...matrix.system.files import repository_root
from ...matrix.system.processes import Children

_LARGEST_COPY_BYTES, _MOST_FILES = 10_000_000, 2000
_BUILT = ("build", "dist", "__pycache__")


def job_at(revision: str, job: Job, clone: Path, children: Children) -> tuple[Job, Path]:
    """Give the top of the working tree too."""
    top = repository_root(job.folder.resolve())
    if top is None:
        raise InputError(f"--before needs a git repository, and {job.folder.absolute()} is in none")

    def git(folder: Path, *arguments: str) -> str:
        done = children.run(["git", *arguments], cwd=folder, env=os.environ)
        if done.returncode:
            raise InputError(f"--before {revision}: {done.stderr.strip() or 'there is no such commit'}")
        return done.stdout

    def listed(*options: str) -> list[str]:
        return git(top, "ls-files", "-z", "--exclude-standard", *options).split("\0")[:-1]

    commit = git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}").strip()
    git(top, "clone", "--quiet", "--shared", "--no-checkout", "--", str(top), str(clone))
    git(clone, "checkout", "--quiet", "--detach", commit)
    # The script, its data or a checkpoint may be newer than the commit, or in none.
    for name in (*listed("--cached", "--others"), *listed("--others", "--ignored", "--directory")):
        _add_if_missing(top / name, clone / name, is_named=any(Path(name).name in word for word in job.command))

    def moved(path: Path) -> Path:
        return clone / path.resolve().relative_to(top) if path.resolve().is_relative_to(top) else path

    def moved_text(text: str) -> str:
        return str(clone) if text == str(top) else text.replace(f"{top}/", f"{clone}/")

    moved(job.folder).mkdir(parents=True, exist_ok=True)
    packages = [(moved_text(text), moved(folder)) for text, folder in job.packages]
    command, root = list(map(moved_text, job.command)), job.root and moved(job.root)
    return replace(job, command=command, root=root, packages=packages, folder=moved(job.folder)), top


def _add_if_missing(source: Path, target: Path, *, is_named: bool) -> None:
    is_built = source.name in _BUILT or source.name.endswith(".egg-info") or source.name.startswith(".")
    # These would change how the commit is built or tested.
    is_setup = source.name in ("pyproject.toml", "setup.py", "setup.cfg", "conftest.py") or source.suffix == ".lock"
    if target.is_dir() and not target.is_symlink() and not any(target.iterdir()):  # A submodule.
        target.rmdir()
    if os.path.lexists(target) or not source.exists() or ((is_built or is_setup) and not is_named):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink() and len(list(islice(source.rglob("*"), _MOST_FILES))) < _MOST_FILES:
        for part in source.iterdir():
            _add_if_missing(part, target / part.name, is_named=False)
        target.mkdir(exist_ok=True)
    # Through a link, a script would import the working tree's code, and write into it.
    elif source.is_file() and source.stat().st_size <= _LARGEST_COPY_BYTES:
        shutil.copy(source, target)
    else:
        target.symlink_to(source)
