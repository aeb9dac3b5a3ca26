from pathlib import Path

import pytest

from kvcompat.matrix.record.config import bundled_matrix, load_matrix


@pytest.fixture(autouse=True)
def _without_a_matrix(project):
    project.matrix.unlink()
    project.pyproject.write_text('[project]\ndependencies = ["transformers>=4.50,<5"]\noptional-dependencies.test = []')


def test_it_lists_every_release_and_takes_the_boundary_from_the_declared_range(project):
    assert project("init").status == 0
    matrix = load_matrix()
    assert matrix.catalog == bundled_matrix().catalog
    assert [str(release) for release in matrix.boundary] == ["4.50.3", "4.53.3", "4.54.1", "4.56.2", "4.57.6"]
    assert (matrix.project.command, matrix.project.install) == (("pytest",), (".[test]",))


def test_a_command_stays_text(project):
    command = ("python", "-c", 'print("$x")\n]')
    project("init", "4.54", "--", *command)
    assert load_matrix().project.command == command


def test_it_overwrites_nothing(project):
    Path("noxfile.py").write_text("import nox")
    Path(".github/workflows").mkdir(parents=True)
    Path(".github/workflows/kvcompat.yml").symlink_to("elsewhere")
    output = project("init")
    assert 'add_sessions("matrix.toml")' in output.out
    assert (Path("noxfile.py").read_text(), Path(".github/workflows/elsewhere").exists()) == ("import nox", False)
    before = project.files()
    assert (project("init", "5.0").status, project.files()) == (0, before)


def test_the_workflow_of_a_project_in_a_subfolder_is_where_github_reads_it(project, monkeypatch):
    top = Path.cwd()
    Path(".git").mkdir(exist_ok=True)
    Path("a b").mkdir()
    Path("a b/pyproject.toml").write_text('[tool.poetry.group.test.dependencies]\neinops = "^0.7"')
    monkeypatch.chdir("a b")
    assert project("init").status == 0
    assert 'working-directory: "a b"' in (top / ".github/workflows/kvcompat.yml").read_text()
    assert load_matrix().project.install == ("einops>=0.7,<0.8",)


def test_a_malformed_pyproject_is_bad_input(project):
    project.pyproject.write_text("project = 3")
    assert (project("init").status, project.matrix.exists()) == (2, False)
