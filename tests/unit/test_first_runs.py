"""What makes a run in new environments quicker must not change what runs."""

import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from kvcompat.matrix.environments.launcher import Launcher

PROGRAM = """
import json, sys
from kvcompat.matrix.inside.shared_bytecode import share_bytecode
site, stored, home = sys.argv[1:]
compiled = []
sys.addaudithook(lambda event, values: event == "compile" and compiled.append(values[1]))
share_bytecode(site, stored)
sys.path.insert(0, home)
import library
print(json.dumps([library.value(), library.value.__code__.co_filename, library.__file__ in compiled]))
"""


@pytest.fixture
def imported(tmp_path):
    (tmp_path / "stored").mkdir()

    def run(name, value, site=None):
        (path := tmp_path / name / "library.py").parent.mkdir()
        path.write_text(f"def value():\n    return {value}\n")
        arguments = [tmp_path / (site or name), tmp_path / "stored", path.parent]
        found, file, was_compiled = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments]))
        assert (found, file) == (value, str(path))
        return was_compiled

    return run


def test_only_the_same_installed_file_shares_its_bytecode(imported):
    runs = ("first", 1), ("same", 1), ("other", 2), ("first-project", 1, "first")
    assert [imported(*run) for run in runs] == [True, False, True, True]


def test_damaged_bytecode_is_compiled_again(imported, tmp_path):
    imported("first", 1)
    (stored,) = (tmp_path / "stored").iterdir()
    stored.write_bytes(stored.read_bytes()[:20])
    assert [imported("second", 1), imported("third", 1)] == [True, False]


def test_a_warning_of_the_compiler_still_fails_where_warnings_are_errors(imported, tmp_path):
    statuses = []
    for name, flags in (("lenient", []), ("strict", ["-Werror"])):
        (site := tmp_path / name).mkdir()
        (site / "library.py").write_text('def value():\n    return "\\d"\n')
        command = [sys.executable, *flags, "-c", PROGRAM, site, tmp_path / "stored", site]
        done = subprocess.run(command, capture_output=True, text=True)
        statuses.append((done.returncode, "SyntaxError: invalid escape" in done.stderr))
    assert statuses == [(0, False), (1, True)]


def test_a_thread_works_while_another_starts_a_server_and_never_waits_for_a_second_one(monkeypatch):
    launcher = Launcher(SimpleNamespace(device="cpu", fork=True), None, None, releases=3)
    starting, may_end = threading.Event(), threading.Event()

    def start_server(environment, env):
        starting.set()
        launcher._servers.append(environment if may_end.wait(60) else "too late")

    def start_in_a_thread(environment):
        starting.clear()
        may_end.clear()
        (thread := threading.Thread(target=lambda: list(launcher._candidates(environment, {})))).start()
        assert starting.wait(60)
        return thread

    monkeypatch.setattr(launcher, "_start_server", start_server)
    launcher._may_fork = True
    thread = start_in_a_thread("first")
    launcher.spare_work.append(may_end.set)
    assert next(launcher._candidates("other", {})) == "first"
    thread.join()

    thread = start_in_a_thread("second")
    assert next(launcher._candidates("other", {})) == "first"
    may_end.set()
    thread.join()
    assert launcher._servers == ["first", "second"]
