"""Gives a downstream project a matrix.toml, a noxfile and a workflow."""

import json
import re
import shlex
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from ..matrix.downstream import poetry
from ..matrix.downstream.declarations import find_declared, table_at
from ..matrix.errors import InputError
from ..matrix.record.config import FILE_NAME, FORMAT, Matrix
from ..matrix.record.support import format_versions, toml_string
from ..matrix.releases import Catalog, minor_name, minor_of
from ..matrix.system.files import read_text_file, write_atomically
from ..matrix.system.tables import parse_toml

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
# What the command needs beside the project and pytest: requirements, ".[extra]" or requirements files.
install = {install}

[releases]
versions = [
{versions}
]
yanked = {yanked}
# Plain `nox` runs these.
boundary = {boundary}
"""

_WORKFLOW = """\
name: transformers compatibility

on:
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  range:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/uv
          key: kvcompat-${{{{ runner.os }}}}-${{{{ hashFiles('**/matrix.toml') }}}}
      - run: {install}
      - name: Check that the tests pass on the declared range of transformers
        run: kvcompat range --check
        working-directory: {folder}
"""


def scaffold(root: Path, known: Matrix, versions: Sequence[str], command: Sequence[str]) -> dict[Path, bool]:
    """Write the files that are missing, and say of each whether it was written."""
    chosen = [release for release in known.catalog.select(versions, all_patches=True) if isinstance(release, Version)]
    if not chosen or any(release.is_prerelease for release in chosen):
        raise InputError("init lists final releases, such as 4.53..5.27")
    catalog = Catalog(tuple(chosen))
    # GitHub reads workflows only at the top of a repository.
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    install = shlex.join(["pip", "install", _own_requirement()])
    texts = {
        root / FILE_NAME: _MATRIX.format(
            format=FORMAT,
            command=_array(command or ["pytest"]),
            install=_array(_test_requirements(root)),
            versions="\n".join(format_versions(catalog)),
            yanked=_array([v for v in sorted(known.catalog.yanked) if minor_of(v) in catalog.minors]),
            boundary=_array(_boundary(root, catalog, known)),
        ),
        root / "noxfile.py": NOXFILE,
        top / WORKFLOW: _WORKFLOW.format(install=json.dumps(install), folder=json.dumps(str(root.relative_to(top)))),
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


def _test_requirements(root: Path) -> list[str]:
    path = root / "pyproject.toml"
    values = parse_toml(read_text_file(path).text, path) if path.is_file() else {}
    try:
        for name in ("test", "tests", "testing"):
            if name in table_at(values, "project", "optional-dependencies"):
                return [f".[{name}]"]
            if group := table_at(values, "dependency-groups", name):
                return [entry for entry in group if isinstance(entry, str)]
            if group := table_at(values, "tool", "poetry", "group", name, "dependencies"):
                return list(poetry.requirements(group))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot read its dependencies: {error}") from error
    return [name for name in ("requirements-test.txt", "tests/requirements.txt") if (root / name).is_file()]


def _boundary(root: Path, catalog: Catalog, known: Matrix) -> list[str]:
    """Both ends of the declared range, and each storage layout within it."""
    declared = find_declared(root)
    admitted = [v for v in catalog.last_patches if not declared or declared.admits(v)] or catalog.last_patches
    chosen = [version for version in admitted if version in (admitted[0], admitted[-1], *known.boundary)]
    return [minor_name(minor_of(version)) for version in chosen]


def _own_requirement() -> str:
    """The workflow installs the kvcompat that made it."""
    installed = metadata.distribution("kvcompat")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and origin["url"].startswith("https://"):
        url = re.sub(r"(?<=://)[^/@]+@", "", origin["url"])
        return f"kvcompat @ git+{url}@{origin['vcs_info']['commit_id']}"
    return f"kvcompat=={installed.version}"
