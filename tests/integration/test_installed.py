"""kvcompat as users get it, away from any checkout."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import tomlkit
from packaging.requirements import Requirement
from sandbox import CHECKOUT, commit_all
from uv import find_uv_bin

PROJECT = tomlkit.parse((CHECKOUT / "pyproject.toml").read_text())["project"]
# A release's environment supplies torch and transformers. Its own copy of kvcompat is taken off the path.
BEFORE_THE_EXAMPLE = """
import os, sys, warnings
sys.path[sys.path.index(os.environ["PYTHONPATH"])] = {packages!r}
import torch
from kvcompat.testing import evicted_logits, tiny_model, token_ids
model, input_ids = tiny_model("llama"), token_ids(1, 140)
"""
AFTER_THE_EXAMPLE = """
policy = lambda step: list(range(12, 140)) if step.is_prefill else None
expected = evicted_logits("llama", torch.cat([input_ids, token], 1), [140, 141], policy)[:, -1:]
torch.testing.assert_close(logits, expected, atol=2e-4, rtol=0)
for name in kvcompat.__all__:
    getattr(kvcompat, name)
warnings.simplefilter("error", kvcompat.UntestedReleaseWarning)
kvcompat.require("reset")
try:
    kvcompat.require("flash")
except kvcompat.UnsupportedReleaseError:
    print(kvcompat.__path__[0], kv.stored_tokens(0) - 1, "refused")
"""


def uv(*arguments):
    return subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def install(tmp_path, origin, *others, folder=""):
    source, venv = tmp_path / "source", tmp_path / "venv"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info")
    shutil.copytree(CHECKOUT, source, ignore=unwanted)
    if origin == "wheel":
        uv("build", source / folder)  # By way of the source distribution.
        (package,) = (source / folder).glob("dist/*.whl")
    else:
        commit_all(source)
        package = f"git+{source.as_uri()}" + (f"#subdirectory={folder}" if folder else "")
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, package, *others)
    shutil.rmtree(source)
    return venv


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_run_and_report_work_in_an_empty_folder(tmp_path, shared_cache, origin):
    venv, empty = install(tmp_path, origin), tmp_path / "empty"
    installed = {entry["name"] for entry in json.loads(uv("pip", "list", "--python", venv, "--format=json"))}
    assert not installed & {"torch", "transformers"}

    def kvcompat(*arguments):
        env = {**os.environ, "KVCOMPAT_CACHE_DIR": str(shared_cache)}
        return json.loads(subprocess.check_output([venv / "bin" / "kvcompat", *arguments], cwd=empty, env=env))

    empty.mkdir()
    (result,) = kvcompat("run", "--json", "4.54", "--", "test_forward.py::test_prefill")["results"]
    assert (result["release"], result["features"]) == ("4.54.1", {"prefill": "pass"})
    assert kvcompat("report", "--json")["measured"][0]["releases"]["4.54.1"]["prefill"] == "pass"
    assert list(empty.iterdir()) == []
    assert (
        subprocess.check_output([venv / "bin" / "kvcompat", "--version"], text=True)
        == f"kvcompat {PROJECT['version']}\n"
    )


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_runtime_distribution_is_light_and_runs_the_readme(tmp_path, sandbox, origin):
    (packages,) = install(tmp_path, origin, folder="runtime").glob("lib/*/site-packages")
    found = {found.name: found for found in metadata.distributions(path=[str(packages)])}
    assert set(found) == {"kvcompat-runtime", "packaging"}
    assert sum(path.stat().st_size for path in packages.rglob("*")) < 3_000_000
    (declared,) = (Requirement(text) for text in found["kvcompat-runtime"].requires if "'transformers'" in text)
    assert declared.specifier == Requirement(PROJECT["optional-dependencies"]["transformers"][0]).specifier

    example = re.search(r"(?s)## Use the shims.*?```python\n(.*?)```", (CHECKOUT / "README.md").read_text())[1]
    program = "\n".join([BEFORE_THE_EXAMPLE.format(packages=str(packages)), example, AFTER_THE_EXAMPLE])
    assert sandbox.python("4.54.1", program) == f"{packages / 'kvcompat'} 128 refused"


PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "press"
version = "1"
dependencies = ["transformers>=4.37"]  # a guess
"""
PRESS = "def first_keys(cache):\n    return cache.key_cache[0]\n"
TEST = """\
import press, torch, transformers

def test_it():
    cache, keys = transformers.DynamicCache(), torch.ones(1, 1, 2, 4)
    cache.update(keys, keys, 0)
    assert torch.equal(press.first_keys(cache), keys)
"""


@pytest.mark.slow
def test_a_downstream_project_from_init_to_a_checked_range(tmp_path, shared_cache):
    venv, project = install(tmp_path, "wheel", "nox"), tmp_path / "press"
    files = {"pyproject.toml": PYPROJECT, "src/press/__init__.py": PRESS, "tests/test_press.py": TEST}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    def run(line):
        program, *arguments = line.split()
        env = {**os.environ, "KVCOMPAT_CACHE_DIR": str(shared_cache)}
        return subprocess.run(
            [venv / "bin" / program, *arguments], cwd=project, env=env, capture_output=True, text=True
        )

    assert run("kvcompat init 4.54 4.56").returncode == 0
    assert [run(f"nox -s compat-{minor}").returncode for minor in ("4.54", "4.56")] == [0, 1]
    (finding,) = json.loads(run("kvcompat scan . --json").stdout)["findings"]
    assert (finding["path"], finding["line"]) == ("src/press/__init__.py", 2)

    checked = run("kvcompat range --check -- pytest")
    assert (checked.returncode, "at src/press/__init__.py:2" in checked.stdout) == (1, True)
    assert run("kvcompat range --write -- pytest").returncode == 0
    assert (project / "pyproject.toml").read_text() == PYPROJECT.replace(">=4.37", ">=4.54.0,<4.55")
    assert run("kvcompat range --check").returncode == 0

    assert run("kvcompat run --write").returncode == 1
    cells = json.loads(run("kvcompat report --json").stdout)["measured"][0]["releases"]
    assert cells == {"4.54.1": {"tests": "pass"}, "4.56.2": {"tests": "fail"}}
    assert [run(f"kvcompat pin {flag}").returncode for flag in ("--check", "--write", "--check")] == [1, 0, 0]
    assert (project / "pyproject.toml").read_text() == PYPROJECT.replace(">=4.37", ">=4.54.1,<4.55")
    (project / "src/press/__init__.py").write_text(PRESS.replace("[0]", "[0] + 1"))
    assert "stale" in run("kvcompat pin --check").stderr
    assert run("kvcompat range 4.54 --check").returncode == 1


def test_progress_is_live_on_a_terminal_and_plain_elsewhere(sandbox):
    sandbox.set_suite(one="pass")
    plain = sandbox("run", "4.54", "4.56", "--jobs", "2", FORCE_COLOR="")
    assert "\x1b" not in plain.stderr
    lines = [line for line in plain.stderr.splitlines() if line.endswith("testing") or "1 pass" in line]
    assert [line.endswith("testing") for line in lines] == [True, True, False, False], "they run side by side"

    screen, terminal = pty.openpty()
    env = {**sandbox.env, "TERM": "xterm"}
    command = [sys.executable, "-m", "kvcompat", "run", "4.54", "4.56"]
    subprocess.run(command, cwd=sandbox.folder, env=env, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 65536).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert "releases" in shown
    assert "\x1b[?25l" in shown
