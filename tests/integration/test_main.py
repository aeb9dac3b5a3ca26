"""main, from a git repository made of the newest release, from a folder and from a wheel."""

import json
import shutil
from pathlib import Path

import pytest
from sandbox import CHECKOUT, commit_all, git, make_wheel

from kvcompat.matrix.environments.sources import main_source
from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.system.processes import Children

BUILD = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'


@pytest.mark.slow
def test_main_names_its_commit_and_follows_it(sandbox, tmp_path):
    newest = str(load_matrix(CHECKOUT / "matrix.toml").catalog.versions[-1])
    program = """
        import importlib.metadata as m, json
        package = m.distribution("transformers")
        print(json.dumps([str(package.locate_file("transformers")), [r for r in package.requires if "extra" not in r]]))
    """
    installed, requirements = json.loads(sandbox.python(newest, program))
    upstream = tmp_path / "upstream"
    source = upstream / "src" / "transformers"
    shutil.copytree(installed, source, ignore=shutil.ignore_patterns("__pycache__"))
    init = source / "__init__.py"
    init.write_text(init.read_text().replace(f'__version__ = "{newest}"', '__version__ = "9.0.0.dev0"'))
    (upstream / "pyproject.toml").write_text(
        f'{BUILD}[project]\nname = "transformers"\nversion = "9.0.0.dev0"\ndependencies = {json.dumps(requirements)}'
    )
    sandbox.env["KVCOMPAT_MAIN"] = f"git+{upstream.as_uri()}"
    shutil.copy(CHECKOUT / "matrix.toml", sandbox.matrix)
    pin = sandbox("pin").stdout

    first = commit_all(upstream)
    result = sandbox.run("main", "--write")
    assert (result["commit"], result["status"]) == (first, 0)
    assert {result["features"][name] for name in ("decode", "beam", "flash", "compress")} == {"pass"}
    assert first in sandbox("report").stdout
    assert sandbox("pin").stdout == pin

    with (source / "cache_utils.py").open("a") as module:
        module.write("\nDynamicCache.get_seq_length = lambda self, layer_idx=0: 0\n")
    second = commit_all(upstream)
    result = sandbox.run("main", "--", "-k", "test_decode and llama", "--tb=line")
    assert (result["commit"], result["features"]) == (second, {"decode": "fail"})


@pytest.fixture
def small_upstream(sandbox, tmp_path):
    folder = tmp_path / "up stream"
    (folder / "transformers").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'{BUILD}[project]\nname = "transformers"\nversion = "9.0.0.dev0"')
    (folder / "transformers" / "__init__.py").write_text("print('first')")
    return folder


def imported(sandbox, source):
    return sandbox.python("main", "import transformers", "--main", str(source))


def test_a_folder_is_installed_as_it_is_now_and_is_not_written_to(sandbox, small_upstream):
    commit = commit_all(small_upstream)
    assert imported(sandbox, small_upstream) == "first"
    (small_upstream / "transformers" / "__init__.py").write_text("print('uncommitted')")
    assert imported(sandbox, Path("..", small_upstream.name)) == "uncommitted"
    assert git(small_upstream, "status", "--short") == "M transformers/__init__.py"
    assert main_source(str(small_upstream), Path(), Children()).revision.startswith(f"{commit}+content.")


def test_a_url_can_name_a_tag(sandbox, small_upstream):
    commit_all(small_upstream)
    git(small_upstream, "tag", "--annotate", "v1", "--message", "tag")
    (small_upstream / "transformers" / "__init__.py").write_text("print('second')")
    commit_all(small_upstream)
    assert imported(sandbox, f"{small_upstream.as_uri()}@v1") == "first"
    done = sandbox("run", "main", "--main", f"{small_upstream.as_uri()}@v2")
    assert (done.returncode, "no branch, tag or other reference 'v2'" in done.stderr) == (2, True)


def test_a_url_can_name_a_pull_request_and_follows_it(sandbox, small_upstream):
    platform, url = commit_all(small_upstream), f"{small_upstream.as_uri()}@refs/pull/7/head"
    for text in ("proposed", "amended"):
        (small_upstream / "transformers" / "__init__.py").write_text(f"print({text!r})")
        commit = commit_all(small_upstream)
        # As with a pull request from a fork, no branch or tag leads to the commit.
        git(small_upstream, "update-ref", "refs/pull/7/head", commit)
        git(small_upstream, "reset", "--hard", platform)
        assert imported(sandbox, url) == text
        assert main_source(url, Path(), Children()).revision == commit
    done = sandbox("run", "main", "--main", url.replace("/7/", "/8/"))
    assert (done.returncode, "'refs/pull/8/head'" in done.stderr) == (2, True)


def test_a_wheel_is_known_by_its_content(sandbox, tmp_path):
    for text in ("first", "again"):
        wheel = make_wheel(tmp_path, "transformers", "9.0.0.dev0", {"transformers/__init__.py": f"print({text!r})"})
        assert imported(sandbox, wheel) == text


def test_an_unreachable_repository_is_not_a_failing_test(sandbox, tmp_path):
    result = sandbox.run("main", "--main", (tmp_path / "nowhere").as_uri())
    assert (result["status"], set(result["features"].values())) == (3, {"environment error"})
    assert "cannot reach" in result["error"]
