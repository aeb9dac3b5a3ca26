"""Writes the GitHub workflow that checks a project's declared range."""

import configparser
import json
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ...matrix.downstream import poetry
from ...matrix.downstream.declarations import read_pyproject, table_at
from ...matrix.downstream.setup_script import python_requirement
from ...matrix.errors import InputError
from ...matrix.system.files import read_text_file
from .own_source import ASK_FOR_SOURCE

# By preference. Old releases need a tokenizers that has no wheels for the newest Pythons.
_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.14")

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
    strategy:
      fail-fast: false
      matrix:
        shard: ["1/4", "2/4", "3/4", "4/4"] # Each runs a part of the releases. A slow test suite needs more.
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # The project's version may come from a tag.
      - uses: actions/setup-python@v7
        with:
          python-version: "{python}"
      - uses: actions/cache@v6
        with:
          path: ~/.cache/uv
          key: kvcompat-${{{{ runner.os }}}}-${{{{ strategy.job-index }}}}-${{{{ github.run_id }}}}
          restore-keys: kvcompat-${{{{ runner.os }}}}-${{{{ strategy.job-index }}}}-
      - name: Install kvcompat
        env:
          SOURCE: {source}
        run: |
          if [ -z "$SOURCE" ]; then
            echo "::error::{ask}"
            exit 1
          fi
          pip install -- "$SOURCE"
      - name: Check that the tests pass on the declared range of transformers, new releases too
        run: kvcompat range {options} --shard ${{{{ matrix.shard }}}}
        working-directory: {folder}
"""


def workflow_text(root: Path, top: Path, source: str | None, check_options: Sequence[str] = ()) -> str:
    folder = root.relative_to(top).as_posix()
    if "${{" in f"{source} {folder}":
        raise InputError("GitHub would run the `${{` in the source or in the project's folder as an expression")
    return _WORKFLOW.format(
        python=_choose_python(root),
        source=json.dumps(source) if source else "${{ vars.KVCOMPAT_SOURCE }}",
        options=" ".join(["--check", *check_options]),
        ask=ASK_FOR_SOURCE,
        folder=json.dumps(folder),
    )


def _choose_python(root: Path) -> str:
    try:
        ranges = [SpecifierSet(text) for text in _required_python(root)]
    except (AttributeError, TypeError, ValueError, configparser.Error) as error:
        raise InputError(f"{root}: cannot read which Python the project requires: {error}") from error
    for minor in _PYTHONS:
        patches = [f"{minor}.{patch}" for patch in range(40) if any(f"{minor}.{patch}" in found for found in ranges)]
        if patches:  # setup-python takes the newest patch of a minor.
            return minor if patches[-1].endswith(".39") else patches[-1]
    raise InputError(f"the project requires Python {' or '.join(map(str, ranges))}, and kvcompat runs on 3.10 to 3.14")


def _required_python(root: Path) -> list[str]:
    values = read_pyproject(root)
    if required := table_at(values, "project").get("requires-python"):
        return [required]
    if required := table_at(values, "tool", "poetry", "dependencies").get("python"):
        return poetry.alternatives(poetry.whole_minors(required))
    parser = configparser.ConfigParser(interpolation=None)
    if (root / "setup.cfg").is_file():
        parser.read_string(read_text_file(root / "setup.cfg").text)
    in_script = python_requirement(read_text_file(root / "setup.py").text) if (root / "setup.py").is_file() else ""
    return [parser.get("options", "python_requires", fallback=in_script)]
