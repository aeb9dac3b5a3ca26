"""kvcompat as users get it, away from any checkout."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from sandbox import CHECKOUT, commit_all
from uv import find_uv_bin


def uv(*arguments):
    return subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_run_and_report_work_in_an_empty_folder(tmp_path, shared_cache, origin):
    source, venv, empty = tmp_path / "source", tmp_path / "venv", tmp_path / "empty"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info")
    shutil.copytree(CHECKOUT, source, ignore=unwanted)
    if origin == "wheel":
        uv("build", source)  # By way of the source distribution.
        (package,) = source.glob("dist/*.whl")
    else:
        commit_all(source)
        package = f"git+{source.as_uri()}"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, package)
    shutil.rmtree(source)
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
