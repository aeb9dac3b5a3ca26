import json
import re
import shutil
import subprocess
import sys

import nox
import pytest
from sandbox import CHECKOUT


@pytest.fixture
def run_nox(sandbox):
    """nox on the real noxfile and matrix.toml, with a suite of two quick tests."""
    sandbox.set_suite(one="import transformers\nprint('ran on', transformers.__version__)", two="assert False")
    shutil.copytree(sandbox.package, sandbox.folder / "compat")
    for name in ("noxfile.py", "matrix.toml"):
        shutil.copy(CHECKOUT / name, sandbox.folder)

    def run(*arguments, start=("-m", "nox"), **env):
        env = {**sandbox.env, "NOX_SCRIPT_MODE": "none", "PYTHONPATH": "", **env}
        command = [sys.executable, *start, *arguments]
        return subprocess.run(command, cwd=sandbox.folder, env=env, capture_output=True, text=True)

    return run


def chosen(run_nox, *arguments):
    return [session["name"] for session in json.loads(run_nox("--list", "--json", *arguments).stdout)]


def test_every_minor_has_a_session_and_loading_uses_no_network(run_nox):
    watched = (
        "import sys, os, nox.__main__ as nox\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(9))\n"
        "nox.main()"
    )
    listing = run_nox("--list", start=("-c", watched))
    minors = [f"4.{minor}" for minor in range(37, 58)] + [f"5.{minor}" for minor in range(28)]
    assert set(re.findall(r"^- compat-([\w.]+)\(", listing.stdout, re.MULTILINE)) >= {*minors, "main"}
    assert "compat-4.54(4.54.1)" in listing.stdout


def test_names_select_exactly(run_nox):
    assert chosen(run_nox) == ["lint", "types", "pins", "tests", "migration", "legacy-suite", "boundary"]
    for name in ("compat-5.1", "compat-5.10", "compat-5.2", "compat-4.54.0"):
        assert chosen(run_nox, "-s", name) == [name]


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["-s", "compat-5.100"], {}),
        (["-RNs", "compat-5.100"], {}),
        (["--session=compat-5.100"], {}),
        ([], {"NOXSESSION": "compat-5.100"}),
        (["-s", "compat-4.57.0"], {}),
        (["-s", "compat-next"], {}),
        (["-s", "compat-5.100(5.10.4)"], {}),
    ],
    ids=str,
)
def test_an_unknown_session_fails_and_runs_nothing(run_nox, arguments, env):
    done = run_nox(*arguments, **env)
    assert (done.returncode != 0, "testing" in done.stderr) == (True, False)


def test_a_session_runs_the_chosen_patch_and_passes_arguments_to_pytest(run_nox):
    done = run_nox("-s", "compat-4.54.0", "--", "-s", "-k", "one")
    assert (done.returncode, "ran on 4.54.0" in done.stdout) == (0, True)


def test_a_session_fails_with_its_suite_and_prints_the_support(run_nox):
    done = run_nox("-s", "compat-4.54")
    assert (done.returncode, "Other features: 1 of 2 pass\n  fail: two\n" in done.stdout) == (1, True)
    assert done.stdout.splitlines()[-1].startswith("FAILED on 4.54.1.")
    done = run_nox("--verbose", "-s", "compat-4.54")
    assert re.findall(r"^(feature|one|two) +(\S+)", done.stdout, re.MULTILINE) == [
        ("feature", "4.54.1"),
        ("one", "pass"),
        ("two", "fail"),
    ]


def test_a_malformed_matrix_is_one_message(run_nox, sandbox):
    sandbox.matrix.write_text("[releases")
    done = run_nox("--list")
    assert (done.returncode, done.stderr.count("\n"), "not valid TOML" in done.stderr) == (2, 1, True)


def test_the_noxfile_asks_for_what_the_package_needs():
    header = nox.project.load_toml(CHECKOUT / "noxfile.py")["dependencies"]
    assert header[1:] == nox.project.load_toml(CHECKOUT / "pyproject.toml")["project"]["dependencies"]
