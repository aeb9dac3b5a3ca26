"""Lock files, dependency groups and Poetry's conditions."""

from pathlib import Path

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement

from kvcompat.matrix.downstream import poetry
from kvcompat.matrix.downstream.groups import group_requirements
from kvcompat.matrix.downstream.locks import find_lock, read_lock
from kvcompat.matrix.errors import InputError

COMMIT = "a" * 40
UV_LOCK = f"""
[[package]]
name = "NumPy"
version = "1.26.4"
source = {{ registry = "https://pypi.org/simple" }}
resolution-markers = ["python_full_version < '3.0'"]
[[package]]
name = "numpy"
version = "2.1.0+own"
source = {{ registry = "https://pypi.org/simple" }}
resolution-markers = ["python_full_version >= '3.0'"]
[[package]]
name = "demo"
source = {{ editable = "." }}
[[package]]
name = "fork"
version = "1"
source = {{ git = "https://example.invalid/fork?subdirectory=py&branch=main#{COMMIT}" }}
"""
POETRY_LOCK = f"""
[[package]]
name = "numpy"
version = "1.26.4"
markers = {{ main = "python_version < '3.0'" }}
[[package]]
name = "numpy"
version = "2.0.0"
markers = "<empty>"
[[package]]
name = "numpy"
version = "2.1.0"
markers = "python_version >= '3.0'"
[[package]]
name = "sibling"
version = "1"
source = {{ type = "directory", url = "../sibling" }}
[[package]]
name = "fork"
version = "1"
source = {{ type = "git", url = "https://example.invalid/fork", resolved_reference = "{COMMIT}", subdirectory = "py" }}
"""


@pytest.mark.parametrize("text", [UV_LOCK, POETRY_LOCK])
def test_a_lock_gives_this_pythons_versions_and_the_commits(tmp_path, text):
    (tmp_path / "any.lock").write_text("\ufeff" + text + "#" * 2_000_000, encoding="utf-8")
    lock = read_lock(tmp_path / "any.lock", lambda marker: Marker(marker).evaluate())
    assert lock.versions == {"numpy": ["2.1.0"]}
    assert lock.commits == {"fork": f"git+https://example.invalid/fork@{COMMIT}#subdirectory=py"}


def test_only_a_member_uses_the_lock_of_the_workspace(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/b"]')
    (tmp_path / "uv.lock").touch()
    for name in "ab":
        (tmp_path / "libs" / name).mkdir(parents=True)
    assert [find_lock(tmp_path / "libs" / name) for name in "ab"] == [tmp_path / "uv.lock", None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[dependency-groups]\nBase = ["a"]\ndev = [{include-group = "base"}, "b>1"]', ["a", "b>1"]),
        ('[tool.uv]\ndev-dependencies = ["a"]\n[dependency-groups]\ndev = ["b"]', ["b", "a"]),
        ('[tool.pdm.dev-dependencies]\ndev = ["a", "-e file:///${PROJECT_ROOT}/x#egg=x[y]"]', ["a", "./x[y]"]),
        ('[tool.poetry.dev-dependencies]\na = "*"\nx = {path = "x"}', ["a", "./x"]),
        ('[tool.poetry.group]\nbase.dependencies.a = "^1.2"\ndev.include-groups = ["base"]', ["a>=1.2,<2"]),
    ],
)
def test_every_tools_groups_are_read(tmp_path, text, expected):
    (tmp_path / "pyproject.toml").write_text(text)
    assert group_requirements(tmp_path, "dev") == expected


@pytest.mark.parametrize("included", ["dev", "missing"])
def test_a_group_that_includes_itself_or_nothing_is_bad_input(tmp_path, included):
    (tmp_path / "pyproject.toml").write_text(f'[dependency-groups]\ndev = [{{include-group = "{included}"}}]')
    with pytest.raises(InputError, match=included):
        group_requirements(tmp_path, "dev")


@pytest.mark.parametrize(
    ("entry", "holds"),
    [
        ({"python": "3.11"}, True),
        ({"python": "3.10 || 3.11"}, True),
        ({"python": "!=3.11"}, False),
        ({"python": "3.11.2"}, False),
        ({"python": ">=3.11,<3.12"}, True),
        ({"platform": "linux || darwin"}, True),
        ({"platform": "!=linux"}, False),
    ],
)
def test_poetrys_conditions_on_linux_with_python_3_11_9(entry, holds):
    assert Marker(poetry.marker(entry)).evaluate({"python_full_version": "3.11.9", "sys_platform": "linux"}) is holds


def test_poetrys_sources_and_wildcards_become_requirements():
    given = {"a": {"git": "git@example.invalid:x/a.git", "tag": "v1", "subdirectory": "py"}, "b": ">=4.40.*"}
    a, b = map(Requirement, poetry.requirements(given))
    assert (a.url, str(b)) == ("git+ssh://git@example.invalid/x/a.git@v1#subdirectory=py", "b>=4.40")


def test_write_leaves_other_platforms_alone(project):
    project.pyproject.write_text("[project]\ndependencies = [\"transformers<4.47; sys_platform == 'none'\"]")
    before = project.files()
    output = project("range", "5.0", "--write", "--", "true")
    assert (output.status, "only for other platforms" in output.err, project.files()) == (2, True, before)
    assert not Path("../cache").exists()
