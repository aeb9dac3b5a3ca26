"""Gives a downstream project a matrix.toml, a noxfile and a workflow."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from packaging.version import Version

from ...matrix.downstream.declarations import find_declared
from ...matrix.errors import InputError
from ...matrix.logins import has_login
from ...matrix.record.config import FILE_NAME, FORMAT, Matrix
from ...matrix.record.published import select
from ...matrix.record.support import format_versions, toml_string
from ...matrix.releases import Catalog, minor_name, minor_of
from ...matrix.system.files import repository_root, write_atomically
from .needs import choose_test_needs
from .own_source import own_source
from .workflow import workflow_text

WORKFLOW = ".github/workflows/kvcompat.yml"

NOXFILE = '''\
"""`nox -s compat-4.54` runs the project's tests on that release of transformers."""

from kvcompat.sessions import add_sessions

add_sessions("matrix.toml")
'''

_MATRIX = """\
# Which releases of transformers this project's tests run on, and below that what was measured.
format = {format}

[project]
command = {command}
# What it needs beside the project and pytest: requirements, ".[extra]", "--group NAME" or requirements files.
install = {install}

[releases]
versions = [
{versions}
]
yanked = {yanked}
# `kvcompat range` asks the package index for newer ones.
listed-on = "{listed_on}"
# Plain `nox` runs these.
boundary = {boundary}
"""


def scaffold(
    root: Path,
    known: Matrix,
    versions: Sequence[str],
    command: Sequence[str],
    needs: Sequence[str] | None = None,
    source: str | None = None,
    check_options: Sequence[str] = (),
) -> dict[Path, bool]:
    """Write the files that are missing, and say of each whether it was written."""
    chosen = [release for release in select(known, versions, all_patches=True) if isinstance(release, Version)]
    if not chosen or any(release.is_prerelease for release in chosen):
        raise InputError("init lists final releases, such as 4.53..5.27")
    needs, source = choose_test_needs(root)[0] if needs is None else needs, source or own_source()
    if secret := next(filter(has_login, [*command, *needs, source or ""]), None):
        raise InputError(
            f"{secret} has a login or a query, and init's files get committed. Leave that out, "
            "and give the login through .netrc or git's credential helper"
        )
    catalog = Catalog(tuple(chosen))
    # GitHub reads workflows only at the top of a repository.
    top = repository_root(root) or root
    texts = {
        root / FILE_NAME: _MATRIX.format(
            format=FORMAT,
            command=_array(command or ["pytest"]),
            install=_array(needs),
            versions="\n".join(format_versions(catalog)),
            listed_on=known.listed_on or date.today(),
            yanked=_array([v for v in sorted(known.catalog.yanked) if minor_of(v) in catalog.minors]),
            boundary=_array(_boundary(root, catalog, known)),
        ),
        root / "noxfile.py": NOXFILE,
        top / WORKFLOW: workflow_text(root, top, source, check_options),
    }
    return {path: _create(path, text) for path, text in texts.items()}


def _create(path: Path, text: str) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or path.exists():
            return False
        write_atomically(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return True


def _array(items: Sequence[object]) -> str:
    return f"[{', '.join(toml_string(str(item)) for item in items)}]"


def _boundary(root: Path, catalog: Catalog, known: Matrix) -> list[str]:
    """Both ends of the declared range, and each storage layout within it."""
    declared = find_declared(root)
    allowed = [v for v in catalog.last_patches if not declared or declared.allows(v)] or catalog.last_patches
    chosen = [version for version in allowed if version in (allowed[0], allowed[-1], *known.boundary)]
    return [minor_name(minor_of(version)) for version in chosen]
