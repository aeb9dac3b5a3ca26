"""What `range` takes for a pass, for a failure, and for no result."""

import os
import shutil
import signal

import pytest
from ranges import REACHES, RELEASE, declare, measure, states
from sandbox import is_running, wait_for

from kvcompat.matrix.system.logs import MAX_LOG_BYTES

UNITTEST = f"{REACHES}import os, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"


@pytest.mark.parametrize(
    ("file", "text", "command", "state"),
    [
        ("test_it.py", UNITTEST, "python -m unittest", "pass"),
        ("test_it.py", UNITTEST + "    def test_b(self): self.fail()", "python -m unittest", "fail"),
        (
            "test_it.py",
            UNITTEST + "    def test_b(self):\n        with self.subTest(1): 1 / 0",
            "python -m unittest",
            "fail",
        ),
        ("test_it.py", UNITTEST + "    def test_b(self): os._exit(0)", "python -m unittest", "crash"),
        ("test_it.py", UNITTEST + "def tearDownModule(): 1 / 0", "python -m unittest", "fail"),
        ("it.py", UNITTEST + "    def test_b(self): self.fail()\nunittest.main(exit=False)", "python it.py", "fail"),
        ("it.py", "import transformers\n1 / 0", "python it.py", "fail"),
        ("it.py", f"{REACHES}raise ImportError('of transformers itself')", "python it.py", "fail"),
        ("it.py", f"{REACHES}raise SystemExit(3)", "python it.py", "fail"),
        ("it.py", f"{REACHES}import ctypes; ctypes.string_at(0)", "python it.py", "crash"),
        ("it.py", f"{REACHES}import os; os.kill(os.getpid(), 9)", "python it.py", "environment error"),
        ("it.py", f"{REACHES}1 / 0", "python -c 'import os; os.system(\"python it.py\")'", "fail"),
        ("it.py", REACHES, "python -c 'import it; 1 / 0' 2> /dev/null || python it.py", "pass"),
        ("it.py", REACHES, "python -c 'import it; 1 / 0'; python it.py", "fail"),
        ("conftest.py", f"{REACHES}1 / 0", "pytest", "fail"),
        ("conftest.py", REACHES, "pytest missing.py", "fail"),
    ],
)
def test_a_pipe_hides_nothing(sandbox, file, text, command, state):
    sandbox.write(file, text)
    result = measure(sandbox, "4.54", "--", "sh", "-c", f"{command} 2>&1 | tee log")
    assert states(result) == [(["4.54.1"], state)]


WITHOUT_ON_EXIT = """\
import os
__path__ = [os.path.join(os.path.dirname(os.__file__), "ctypes")]
with open(os.path.join(__path__[0], "__init__.py")) as source:
    exec(source.read())
CDLL.__getitem__ = lambda self, name, find=CDLL.__getitem__: find(self, name.replace("on_exit", "not_there"))
"""


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("sys.exit(1)", "fail"),
        ("raise SystemExit('why')", "fail"),
        ("try: sys.exit(1)\nexcept SystemExit as stop: exit(stop.code - 1)", "pass"),
    ],
)
def test_a_pipe_hides_no_status_without_glibc(sandbox, ending, state):
    folder = sandbox.write("../other libc/ctypes.py", WITHOUT_ON_EXIT).parent
    sandbox.write("it.py", f"{REACHES}import sys\n{ending}")
    result = measure(sandbox, "4.54", "--", "sh", "-c", f"PYTHONPATH='{folder}' python it.py | tee log")
    assert states(result) == [(["4.54.1"], state)]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_cannot_ignore_a_failure(sandbox):
    sandbox.write("test_it.py", UNITTEST + "    def test_b(self): self.fail('why')")
    sandbox.write("Makefile", "test:\n\t-python -m unittest\n")
    (segment,) = measure(sandbox, "4.54", "--", "make")["segments"]
    assert (segment["state"], segment["message"], segment["line"]) == ("fail", "AssertionError: why", 5)


@pytest.mark.parametrize("command", ["make", "pytest -n 1"])
def test_a_kill_below_the_command_is_no_evidence(sandbox, command):
    sandbox.write("test_it.py", f"{REACHES}import os\ndef test_it(): os.kill(os.getpid(), 9)")
    sandbox.write("Makefile", "test:\n\tpytest\n")
    assert states(measure(sandbox, "4.54", "--", *command.split())) == [(["4.54.1"], "environment error")]


def test_the_users_pytest_options_apply(sandbox):
    sandbox.write("test_it.py", f"{REACHES}def test_a(): pass\ndef test_b(): assert False")
    assert measure(sandbox, "4.54", "--", "pytest", PYTEST_ADDOPTS="-k test_a")["passes"] == ["4.54.1"]
    assert measure(sandbox, "4.54", "--", "pytest", PYTEST_ADDOPTS="-k test_b")["passes"] == []


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.skipif(IS_NEW, reason='')\ndef test_cache(): pass",
        "@pytest.mark.xfail\ndef test_cache(): assert not IS_NEW",
        "if not IS_NEW:\n    def test_cache(): pass",
    ],
)
def test_the_range_is_not_widened_over_lost_tests(sandbox, test):
    pyproject = declare(sandbox, "transformers>=4.54,<4.55")
    sandbox.write(
        "test_it.py", f"{REACHES}{RELEASE}import pytest\nIS_NEW = RELEASE > '4.55'\ndef test_a(): pass\n{test}"
    )
    result = measure(sandbox, "4.54.1", "4.56.2", "--write", "--", "pytest")
    assert [segment["lost_tests"] for segment in result["segments"]] == [[], ["test_it.py::test_cache"]]
    assert (result["held_back"], ">=4.54.1,<4.55" in pyproject.read_text()) == (["4.56.2"], True)
    measure(sandbox, "4.54.1", "4.56.2", "--write", "--allow-skips", "--", "pytest")
    assert "<4.57" in pyproject.read_text()


def test_a_new_release_alone_is_compared_with_an_allowed_one(sandbox):
    pyproject = declare(sandbox, "transformers>=4.54,<4.55")
    test = "@pytest.mark.skipif(RELEASE > '4.55', reason='')\ndef test_cache(): pass"
    sandbox.write("test_it.py", f"{REACHES}{RELEASE}import pytest\ndef test_a(): pass\n{test}")
    result = measure(sandbox, "4.56.2", "--write", "--", "pytest")
    assert (result["held_back"], "transformers>=4.54,<4.55" in pyproject.read_text()) == (["4.56.2"], True)


def test_a_projects_matrix_does_not_allow_lost_tests_either(sandbox):
    pyproject = declare(sandbox, "transformers>=4.54,<4.55")
    sandbox.write(
        "matrix.toml", 'format = 1\n[project]\ncommand = "pytest"\n[releases]\nversions = ["4.54.1", "4.56.2"]'
    )
    test = "@pytest.mark.skipif(RELEASE > '4.55', reason='')\ndef test_cache(): pass"
    sandbox.write("test_it.py", f"{REACHES}{RELEASE}import pytest\ndef test_a(): pass\n{test}")
    for options, cap in (([], "<4.55"), (["--allow-skips"], "<4.57")):
        assert "test_it.py::test_cache" in sandbox("run", "--write", *options).stderr
        sandbox("pin", "--write")
        assert cap in pyproject.read_text()


@pytest.mark.parametrize(
    ("first_try", "state"),
    [
        ("raise ConnectionError('Read timed out')", "pass"),
        ("os.kill(os.getpid(), 9)", "pass"),
        ("assert False", "not run"),
        ("time.sleep(600)", "timeout"),
    ],
)
def test_a_failure_that_does_not_come_again_narrows_nothing(sandbox, tmp_path, first_try, state):
    pyproject = declare(sandbox, "transformers>=4.54")
    mark = str(tmp_path / "tried")
    program = f"import os, time\nif RELEASE == '4.54.1' and not os.path.exists({mark!r}):\n    os.mkdir({mark!r})\n"
    sandbox.write("it.py", f"{REACHES}{RELEASE}{program}    {first_try}")
    timeout = "5" if state == "timeout" else "300"
    result = measure(sandbox, "4.54.1", "4.56.2", "--write", "--timeout", timeout, "--", "python", "it.py")
    assert (result["segments"][0]["state"], result["status"]) == (state, 0 if state == "pass" else 3)
    assert "transformers>=4.54" in pyproject.read_text()


def test_a_lasting_network_error_is_no_incompatibility(sandbox):
    declare(sandbox, "transformers>=4.54")
    result = measure(sandbox, "4.54.1", "--check", "--", "python", "-c", f"{REACHES}raise ConnectionError('no route')")
    assert (result["status"], states(result)) == (3, [(["4.54.1"], "environment error")])


def test_code_behind_a_link_is_built_and_watched(sandbox):
    build = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"'
    declare(sandbox, more=build)
    shared = sandbox.write("../elsewhere/__init__.py", "VALUE = 1")
    (sandbox.folder / "src").mkdir()
    (sandbox.folder / "src" / "demo").symlink_to(shared.parent)
    command = "4.54", "--", "python", "-c", f"{REACHES}import demo; assert demo.VALUE == 1"
    assert measure(sandbox, *command)["passes"] == ["4.54.1"]
    shared.write_text("VALUE = 2")
    assert measure(sandbox, *command)["passes"] == []


@pytest.mark.parametrize("arguments", [["range", "4.54"], ["range", "4.54..4.56"], ["exec", "4.54"]])
def test_nothing_outlives_a_killed_kvcompat(sandbox, arguments):
    program = """
        import os, subprocess, time
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open("pids.new", "w") as stream:
            stream.write(f"{os.getpid()} {daemon.pid}")
        os.rename("pids.new", "pids")
        time.sleep(600)
    """
    sandbox.write("it.py", program)
    with sandbox.start(*arguments, "--", "python", "it.py") as process:
        wait_for((sandbox.folder / "pids").exists, "the command")
        process.send_signal(signal.SIGKILL)
    pids = (sandbox.folder / "pids").read_text().split()
    assert wait_for(lambda: not any(map(is_running, pids)), "the command to end")


def test_a_log_is_capped_and_keeps_its_end(sandbox):
    program = f"{REACHES}for _ in range(60): print('x' * 1_000_000)\nraise ValueError('the end')"
    (segment,) = measure(sandbox, "4.54", "--", "python", "-c", program)["segments"]
    assert (os.stat(segment["log"]).st_size <= MAX_LOG_BYTES, segment["message"]) == (True, "ValueError: the end")  # noqa: PTH116


@pytest.mark.parametrize("command", [["python", "test_it.py"], ["pytest"]])
def test_deprecations_are_reported_with_the_users_line(sandbox, command):
    program = """\
        import warnings, transformers
        def test_it():
            warnings.warn("our own is deprecated and will be removed in v9", FutureWarning)
            transformers.DynamicCache().key_cache
            transformers.DynamicCache().key_cache
        if __name__ == "__main__":
            test_it()
    """
    sandbox.write("test_it.py", program)
    result = measure(sandbox, "4.54", "--", *command)
    found = [(item["path"], item["line"], item["removed_in"], item["releases"]) for item in result["deprecations"]]
    assert (result["status"], found) == (0, [("test_it.py", line, "4.56.0", ["4.54.1"]) for line in (4, 5)])
    again = measure(sandbox, "4.54", "--fail-on-deprecation", "--", *command)
    assert again["status"] == 1
