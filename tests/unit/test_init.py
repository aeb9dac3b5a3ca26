import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from kvcompat.matrix.record.config import bundled_matrix, load_matrix
from kvcompat.migrate.init import own_source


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


def workflow_steps():
    return yaml.safe_load(Path(".github/workflows/kvcompat.yml").read_text())["jobs"]["range"]["steps"]


@pytest.mark.parametrize(
    ("file", "text", "install", "python"),
    [
        (
            "pyproject.toml",
            'project.requires-python = ">=3.12"\n[dependency-groups]\na = ["x"]\ntest = [{include-group = "a"}, "y"]',
            ("x", "y"),
            "3.12",
        ),
        ("pyproject.toml", '[tool.poetry]\ndependencies.python = "3.10"\ndev-dependencies.x = "*"', ("x",), "3.10"),
        ("pyproject.toml", '[project]\nrequires-python = "==3.11.4"', (), "3.11.4"),
        (
            "setup.py",
            'e = {}\ne["tests"] = []\nsetup(extras_require=e, python_requires=">=3.13")',
            (".[tests]",),
            "3.13",
        ),
        ("setup.cfg", "[options]\npython_requires = <3.11\n[options.extras_require]\ndev = x", (".[dev]",), "3.10"),
    ],
)
def test_it_says_which_test_dependencies_it_chose_and_follows_the_required_python(project, file, text, install, python):
    project.pyproject.unlink()
    Path(file).write_text(text)
    output = project("init")
    assert (load_matrix().project.install, workflow_steps()[1]["with"]["python-version"]) == (install, python)
    assert (", ".join(install) or "Found no test dependencies") in output.out


def test_with_replaces_its_choice(project):
    project("init", "--with", "a", "--with", "b>1")
    assert load_matrix().project.install == ("a", "b>1")


def installed_from(monkeypatch, origin):
    distribution = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(own_source.metadata, "distribution", lambda name: distribution)


def test_without_a_source_the_workflow_stops_and_asks(project, monkeypatch):
    installed_from(monkeypatch, None)
    assert "--source" in project("init").out
    step = workflow_steps()[3]
    done = subprocess.run(
        ["/bin/sh", "-c", step["run"]], env={"SOURCE": "", "PATH": ""}, capture_output=True, text=True
    )
    assert (step["env"]["SOURCE"], done.returncode) == ("${{ vars.KVCOMPAT_SOURCE }}", 1)
    assert "KVCOMPAT_SOURCE" in done.stdout


def test_a_given_source_stays_text(project):
    project("init", "--source", 'a "b" $(c).whl')
    assert workflow_steps()[3]["env"]["SOURCE"] == 'a "b" $(c).whl'


@pytest.mark.parametrize("remote", ["git@example.invalid:a/b.git", "https://me:secret@example.invalid/a/b.git"])
def test_a_checkout_gives_its_origin_and_commit_once_that_is_pushed(tmp_path, monkeypatch, remote):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *arguments], text=True).strip()

    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message", "first")
    git("remote", "add", "origin", remote)
    installed_from(monkeypatch, {"url": tmp_path.as_uri(), "dir_info": {}})
    assert own_source.own_source() is None
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert own_source.own_source() == f"git+https://example.invalid/a/b.git@{git('rev-parse', 'HEAD')}"
