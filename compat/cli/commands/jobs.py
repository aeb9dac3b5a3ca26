"""Turns the options that `range`, `diff` and `exec` share into a job, and a job back into a command line."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.job import Job
from ...matrix.downstream.own_tests import project_job
from ...matrix.downstream.project import find_root
from ...matrix.errors import InputError
from ...matrix.record.config import Matrix
from ...matrix.record.published import one_release
from ...matrix.releases import Release
from ...migrate.diff.options import DEFAULT_MAX_GIGABYTES, RecordOptions

_WITH_HELP = "Also install a requirement, a folder, `.[extra]` or a requirements file. May be repeated."

With = Annotated[list[str] | None, typer.Option("--with", metavar="PACKAGE", help=_WITH_HELP)]
Groups = Annotated[
    list[str] | None, typer.Option("--group", metavar="NAME", help="Also install a dependency group. May be repeated.")
]
NoLock = Annotated[bool, typer.Option("--no-lock", help="Ignore the versions in the project's lock file.")]
NoProject = Annotated[bool, typer.Option("--no-project", help="Do not install the project around here.")]
Tiny = Annotated[bool, typer.Option("--tiny", help="Use small random models and a CPU, and download no weights.")]
Short = Annotated[bool, typer.Option("--short", help="With --tiny, shrink windows and RoPE's length limits too.")]
MaxRecord = Annotated[float, typer.Option(metavar="GB", min=0, help="The most that the record may take on disk.")]
SameAs = Annotated[
    str | None,
    typer.Option(metavar="RELEASE", help="Pass a release only if the models compute the same as on this one."),
]


def same_as_release(matrix: Matrix, text: str | None, *, tiny: bool) -> Release | None:
    if tiny and text is None:
        raise InputError("--tiny goes with --same-as")
    return None if text is None else one_release(matrix, text, "--same-as")


def record_options(*, tiny: bool, short: bool, gigabytes: float = DEFAULT_MAX_GIGABYTES) -> RecordOptions:
    if short and not tiny:
        raise InputError("--short goes with --tiny")
    if not math.isfinite(gigabytes):
        raise InputError("--max-record must be a number of gigabytes")
    return RecordOptions(tiny=tiny, short=short, max_gigabytes=gigabytes)


def without_suite_packages(matrix: Matrix) -> Matrix:
    """The packages of the bundled matrix are the suite's, and would hide those that a project forgot."""
    return replace(matrix, packages=()) if matrix.is_bundled else matrix


@dataclass(frozen=True)
class JobOptions:
    command: Sequence[str] = ()  # Without one, that of matrix.toml runs.
    packages: Sequence[str] = ()
    groups: Sequence[str] = ()
    no_project: bool = False
    no_lock: bool = False
    others: Mapping[str, object] = field(default_factory=dict)  # Further options that decide the environment.
    same_as: Release | None = None
    record_flags: Sequence[str] = ()  # Such as --tiny.

    def job(self, matrix: Matrix) -> Job:
        own = project_job(matrix, matrix.project) if matrix.project else Job((), find_root(Path.cwd()))
        root, folder = None if self.no_project else own.root, Path.cwd() if self.command else own.folder
        named = [(text, Path.cwd()) for text in (*self.packages, *(f"--group {name}" for name in self.groups))]
        packages = [*(own.packages if root else ()), *named]
        return Job(self.command or own.command, root, packages, folder, not self.no_lock, takes_pytest_variables=True)

    def _words(self) -> list[str]:
        pairs = [*(("with", text) for text in self.packages), *(("group", name) for name in self.groups)]
        pairs += [(name, str(value)) for name, value in self.others.items() if value is not None]
        flags = {"--no-project": self.no_project, "--no-lock": self.no_lock}
        return [*(flag for flag in flags if flags[flag]), *(f"--{name}={value}" for name, value in pairs)]

    def _ending(self) -> list[str]:
        return ["--", *self.command] if self.command else []

    def exec_line(self, release: Release) -> str:
        project = [] if self.no_project else ["--project"]
        return shlex.join(["kvcompat", "exec", str(release), *project, *self._words(), *self._ending()])

    def range_line(self, *arguments: str) -> str:
        same_as = [f"--same-as={self.same_as}", *self.record_flags] if self.same_as else []
        return shlex.join(["kvcompat", "range", *arguments, *same_as, *self._words(), *self._ending()])

    def diff_line(self, release: Release) -> str:
        releases = str(self.same_as), str(release)
        return shlex.join(["kvcompat", "diff", *releases, *self.record_flags, *self._words(), *self._ending()])
