import shutil
import subprocess
import sys

import pytest
from packaging.version import Version

from kvcompat.matrix.environments.installer import Installer
from kvcompat.matrix.errors import SetupError
from kvcompat.matrix.record.config import PACKAGE_FOLDER, load_matrix
from kvcompat.matrix.record.source_bundle import other_checkout
from kvcompat.matrix.system.pip_settings import pip_setting
from kvcompat.matrix.system.processes import Children
from kvcompat.matrix.system.settings import read_settings
from kvcompat.matrix.system.store import Store


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run 5.30", "5.30 is not in matrix.toml"),
        ("run 4.57.0", "4.57.0 is yanked"),
        ("run latest", "is not a version"),
        ("run --jobs 0", "--jobs must be a whole number from 1"),
        ("run --timeout nan", "--timeout must be a positive number"),
        ("run --device tpu", "unknown device"),
        ("run 5.0 --write -- -k read", "a filtered run never feeds the matrix"),
        ("run 5.0.7 --write", "does not list 5.0.7"),
        ("run 5.0 --torch-from nowhere/python", "no Python interpreter at nowhere/python"),
        ("run 5.0 --torch-from true", "not a working Python interpreter"),
        ("run main --main nowhere", "is not a git URL, a folder or a wheel"),
        ("run main --main ..", "has no pyproject.toml"),
        ("run 5.0 --torch-from ~nobody-at-all/python", "no such home folder"),
        ("report --matrix nowhere.toml", "cannot read nowhere.toml"),
        ("clean --cache-dir ~nobody-at-all/cache", "no such home folder"),
        ("run 5.0 --torch-from=", "--torch-from is empty"),
        ("run 5.0 -- --collect-only", "runs no test"),
        ("exec 5.0", "one release and a command"),
        ("exec 5.0..5.1 -- true", "one release and a command"),
        ("pin --check --write", "not both"),
        ("report --format pdf", "pdf"),
    ],
)
def test_bad_usage(project, command, message):
    before = project.files()
    output = project(*command.split())
    assert (output.status, project.files()) == (2, before)
    assert message in output.err


def test_a_flag_beats_its_variable_and_a_bad_variable_is_named(project, monkeypatch):
    monkeypatch.setenv("KVCOMPAT_JOBS", " 3 ")
    monkeypatch.setenv("KVCOMPAT_DEVICE", "CUDA")
    assert (read_settings().jobs, read_settings(jobs="5").jobs, read_settings().device) == (3, 5, "cuda")
    monkeypatch.setenv("KVCOMPAT_JOBS", "many")
    assert "KVCOMPAT_JOBS must be" in project("run").err


def test_pip_settings_come_from_its_variables_and_files(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nfind-links = /a\n[install]\nfind_links =\n  /b\n  /c\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    assert pip_setting("find-links").split() == ["/b", "/c"]
    monkeypatch.setenv("PIP_FIND_LINKS", "/d")
    assert pip_setting("find-links") == "/d"


@pytest.mark.parametrize(
    ("config", "uses_pip"),
    [('[[index]]\nurl = "file:///a"\ndefault = true', False), ('extra-index-url = ["file:///a"]', True)],
)
def test_uvs_own_index_comes_before_pips_and_is_an_input(tmp_path, monkeypatch, config, uses_pip):
    (tmp_path / "uv.toml").write_text(config)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PIP_INDEX_URL", "file:///b")
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    inputs = Installer(Store(tmp_path), Children()).inputs
    assert (inputs["uv.toml"], inputs.get("UV_DEFAULT_INDEX")) == (config, "file:///b" if uses_pip else None)


def test_a_checkout_that_differs_from_the_installed_code_is_noticed(project):
    checkout = shutil.copytree(PACKAGE_FOLDER, project.matrix.parent / "compat")
    shutil.copytree(PACKAGE_FOLDER.parent / "examples", project.matrix.parent / "examples")
    assert other_checkout(load_matrix()) is None
    (checkout / "shims" / "_find.py").write_text("")
    assert other_checkout(load_matrix()) == checkout


def test_importing_loads_nothing_and_a_missing_library_is_named(tmp_path):
    (tmp_path / "kvcompat").symlink_to(PACKAGE_FOLDER)
    program = "import sys, kvcompat; print([name for name in sys.modules if 'kvcompat' in name]); kvcompat.view"
    done = subprocess.run([sys.executable, "-S", "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "['kvcompat']\n"
    assert "kvcompat.view needs transformers, which is not installed" in done.stderr


def test_a_transformers_that_is_too_old_is_named(tmp_path):
    (tmp_path / "kvcompat").symlink_to(PACKAGE_FOLDER)
    (tmp_path / "transformers.py").write_text("__version__ = '4.36.2'")
    program = "import kvcompat; kvcompat.view"
    done = subprocess.run([sys.executable, "-S", "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert "kvcompat needs transformers 4.37 or newer, and 4.36.2 is installed" in done.stderr


@pytest.mark.parametrize("first_to_fail", ["transformers", "optimum-quanto"])
def test_an_unreachable_index_reads_alike_whichever_package_fails_first(tmp_path, first_to_fail):
    said = f"error: Failed to fetch: http://127.0.0.1:9/simple/{first_to_fail}/\n  cause: Connection refused\n"
    installer = Installer(Store(tmp_path), Children())
    installer.attempt = lambda *arguments: subprocess.CompletedProcess(arguments, 2, "", said)
    with pytest.raises(SetupError) as raised:
        installer.install(tmp_path, [], what="transformers 4.54.1", version=Version("4.54.1"))
    assert str(raised.value) == "cannot reach the package index at http://127.0.0.1:9/simple: Connection refused"
