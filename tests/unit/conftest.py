from dataclasses import dataclass

import pytest

from kvcompat import _require
from kvcompat.cli import main
from kvcompat.matrix.record import published
from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.record.models import ModelTable
from kvcompat.matrix.record.recording import record
from kvcompat.matrix.record.source_bundle import SourceBundle
from kvcompat.matrix.record.support import Measurement, Platform
from kvcompat.matrix.record.supported import supported_text
from kvcompat.matrix.releases import exact_release
from kvcompat.matrix.runs.current_suite import current_suite
from kvcompat.matrix.states import State
from kvcompat.matrix.system.store import Store

MATRIX = """\
# Ours, by hand.
format = 1

[releases]
versions = ["4.56.2", "4.57.1", "4.57.6", "5.0.0", "5.1.0"]  # oldest first
yanked = ["4.57.0"]

[extras]
transformers = ["read", "write"]
"""

PYPROJECT = """\
[project]
name = "demo"   # keep   this
dependencies = ["transformers>=1"]

[project.optional-dependencies]
transformers = [
    "numpy",  # first
    "transformers>=4.0",  # derived
]
other = ["transformers<3"]
"""


@dataclass
class Output:
    status: int
    out: str
    err: str


class Project:
    """A folder with a small matrix.toml, whose results the tests fill in."""

    def __init__(self, folder, capsys):
        self.matrix, self.pyproject, self._capsys = folder / "matrix.toml", folder / "pyproject.toml", capsys
        self.matrix.write_text(MATRIX)
        self.pyproject.write_text(PYPROJECT)

    def __call__(self, *arguments):
        return Output(main(arguments), *self._capsys.readouterr())

    def edit(self, old, new):
        text = self.matrix.read_text()
        assert old in text
        self.matrix.write_text(text.replace(old, new, 1))

    def measure(
        self, releases="4.56.2 4.57.6 5.0.0 5.1.0", *, code=None, torch="2.6.0", commit="", bugs=None, **states
    ):
        code = code or SourceBundle.take().results_key(load_matrix(self.matrix))
        row = {feature: State(state) for feature, state in {"read": "pass", "write": "pass", **states}.items()}
        cells = {exact_release(release): row for release in releases.split()}
        measurement = Measurement(
            Platform("3.11", torch, "cpu", "none"), code, cells, commit, dict.fromkeys(cells, bugs) if bugs else {}
        )
        record(self.matrix, [measurement], Store(self.matrix.parent.parent / "cache"))

    def files(self):
        return {path.name: path.read_bytes() for path in self.matrix.parent.iterdir() if path.is_file()}


@pytest.fixture
def _only_listed_releases(project, monkeypatch):
    """As if the index, and the list that kvcompat ships, had only the releases of the project's matrix.toml."""
    monkeypatch.setattr(published, "bundled_matrix", lambda: load_matrix(project.matrix))
    monkeypatch.setattr(published, "yanked_by_version", dict)


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("KVCOMPAT_CACHE_DIR", str(tmp_path / "cache"))
    return Project(tmp_path / "project", capsys)


@pytest.fixture
def supported(project, monkeypatch):
    """Make the project a checkout of kvcompat, and return a function that points `require` at its results."""
    (path := project.matrix.parent / "compat" / "supported.json").parent.mkdir()
    path.write_text("{}")
    monkeypatch.setattr(_require, "PATH", path)

    def refresh(table=None):
        matrix = load_matrix(project.matrix)
        path.write_text(supported_text(matrix, current_suite(matrix), table or ModelTable()))
        _require._stored.cache_clear()

    yield refresh
    _require._stored.cache_clear()
