"""`kvcompat range` on real releases. The sandbox lists 4.54.0, 4.54.1, 4.56.2 and 5.0.0."""

import json
import signal

import pytest
from ranges import REACHES, READS_KEY_CACHE, RELEASE, measure, states
from sandbox import commit_all, finish, git, make_wheel, wait_for

from kvcompat.matrix.downstream.building import copy_project
from kvcompat.matrix.downstream.project import source_files


def test_segments_name_the_line_and_the_change_and_a_cap_is_overridden(sandbox, tmp_path):
    capped = make_wheel(tmp_path, "capped", "1", {"capped.py": ""}, "Requires-Dist: transformers<4.40\n")
    sandbox.write("pyproject.toml", '[project]\nname = "x"\nversion = "1"\ndependencies = ["transformers>=4.54,<5"]\n')
    sandbox.write("src/library.py", READS_KEY_CACHE)
    command = "4.54.1", "4.56.2", "--with", str(capped), "--", "python", "-c", "import capped, library"
    result = measure(sandbox, "--check", *command)
    assert (result["status"], result["passes"], result["pin"]) == (1, ["4.54.1"], ">=4.54.1,<4.55")
    failing = result["segments"][1]
    assert (failing["path"], failing["line"], failing["change"]["change"]) == ("src/library.py", 3, "key-cache")
    assert result["admitted_failures"] == ["4.56.2"]


@pytest.mark.parametrize(
    ("test", "state"),
    [
        ("def test_a(): pass\ndef test_b(): os._exit(0)", "crash"),
        ("def test_a(): pass\ndef test_b(): pytest.exit('', returncode=0)", "crash"),
        ("def test_a(): pytest.skip()", "not run"),
        ("def test_a(): time.sleep(600)", "timeout"),
    ],
)
def test_status_0_is_not_enough_for_a_pass(sandbox, test, state):
    sandbox.write("test_it.py", f"{REACHES}import os, time, pytest\n{test}")
    result = measure(sandbox, "4.54", "--timeout", "3" if state == "timeout" else "300", "--", "pytest")
    assert (states(result), result["pin"], result["status"] != 0) == ([(["4.54.1"], state)], None, True)


def test_a_command_must_reach_the_releases_own_transformers(sandbox):
    assert states(measure(sandbox, "4.54", "--", "true")) == [(["4.54.1"], "not run")]
    sandbox.write("transformers/__init__.py", "")
    sandbox.write("transformers/modeling_utils.py", "")
    (segment,) = measure(sandbox, "4.54", "--", "python", "-c", "import transformers")["segments"]
    assert (segment["state"], "not the release's" in segment["message"]) == ("not run", True)


def test_a_broken_command_and_a_broken_environment_are_no_incompatibility(sandbox, tmp_path):
    result = measure(sandbox, "4.54..4.56", "--", "python", "-c", "import no_such_module")
    assert (result["status"], result["fails_everywhere"]) == (2, True)
    broken = make_wheel(tmp_path, "regex", "3000", {"regex.py": "raise ImportError('broken')"})
    result = measure(sandbox, "4.54", "--with", str(broken), "--", "python", "-c", READS_KEY_CACHE)
    assert (result["status"], states(result)) == (3, [(["4.54.1"], "environment error")])


def test_only_an_interrupted_run_of_the_same_code_is_resumed(sandbox):
    program = f"""{REACHES}{RELEASE}import os, time
open("runs.txt", "a").write(RELEASE + " ")
if RELEASE == "4.56.2" and os.path.exists("slow"):
    os.rmdir("slow")
    time.sleep(600)
"""
    script, arguments = sandbox.write("it.py", program), ("4.54..4.56", "--", "python", "it.py")

    def interrupt(number):
        (sandbox.folder / "slow").mkdir()
        process = sandbox.start("range", *arguments)
        wait_for(lambda: not (sandbox.folder / "slow").exists(), "the second release")
        process.send_signal(number)
        assert finish(process).returncode in (128 + number, -number)

    def ran(*options, **env):
        runs = sandbox.write("runs.txt", "")
        assert measure(sandbox, *options, *arguments, **env)["passes"] == ["4.54.1", "4.56.2"]
        return runs.read_text().split()

    interrupt(signal.SIGKILL)
    assert [ran(), ran()] == [["4.56.2"], ["4.54.1", "4.56.2"]]
    interrupt(signal.SIGINT)
    assert ran("--fresh") == ["4.54.1", "4.56.2"]
    interrupt(signal.SIGINT)
    assert ran(GITHUB_EVENT_NAME="another") == ["4.54.1", "4.56.2"]
    interrupt(signal.SIGINT)
    script.write_text(f"{program}pass")
    assert ran() == ["4.54.1", "4.56.2"]


def test_a_projects_own_tests_always_run_again(sandbox):
    sandbox.write("matrix.toml", 'format = 1\n[project]\ncommand = "python it.py"\n[releases]\nversions = ["4.54.1"]')
    sandbox.write("it.py", f"{REACHES}import os; assert not os.system('test -e data -a ! -e veto')")
    data = sandbox.write("data", "")
    commit_all(sandbox.folder)
    assert [sandbox(*command.split()).returncode for command in ("run --write", "pin")] == [0, 0]
    data.unlink()
    assert "are stale" in sandbox("pin").stderr
    data.touch()
    sandbox.write("veto", "")
    assert sandbox("run", "--write", "--stale").returncode == 1


def test_a_script_that_sets_up_torchs_start_gets_a_fresh_process(sandbox):
    program = f"{REACHES}import os, sys\nos.environ['MKL_NUM_THREADS'] = '7'\nassert 'torch' not in sys.modules"
    assert measure(sandbox, "4.54..4.56", "--", "python", "-c", program)["passes"] == ["4.54.1", "4.56.2"]


@pytest.mark.parametrize("fork", ["auto", "never"])
def test_a_test_that_clears_the_variables_is_still_watched(sandbox, fork):
    data = sandbox.write("data.txt", "1")
    test = "def test_a():\n    os.environ.clear()\n    os.environ['PYTEST_CURRENT_TEST'] = ''\n"
    sandbox.write("test_it.py", f"{REACHES}import os\n{test}    assert open('data.txt').read() == '1'")
    command = "4.54..4.56", "--fork", fork, "--", "pytest"
    assert measure(sandbox, *command)["passes"] == ["4.54.1", "4.56.2"]
    data.write_text("2")
    assert states(measure(sandbox, *command)) == [(["4.54.1"], "fail"), (["4.56.2"], "fail")]


def test_an_installed_copy_of_the_project_does_not_stand_in_for_it(sandbox):
    sandbox.write("requirements.txt", "transformers")
    sandbox.write("src/tqdm.py", "IS_THE_USERS = True")  # transformers brings the published one.
    program = f"{REACHES}from tqdm import IS_THE_USERS"
    assert measure(sandbox, "4.54", "--", "python", "-c", program)["passes"] == ["4.54.1"]


def test_unittest_that_skips_everything_shows_nothing(sandbox):
    source = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.skipTest('no GPU')"
    sandbox.write("test_it.py", REACHES + source)
    assert states(measure(sandbox, "4.54", "--", "python", "-m", "unittest")) == [(["4.54.1"], "not run")]


def test_a_mistyped_script_fails_everywhere(sandbox):
    assert measure(sandbox, "4.54..4.56", "--", "python", "missing.py")["fails_everywhere"]


def test_a_build_sees_the_tags_and_cannot_touch_the_repository(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.mkdir()
    (source / "setup.py").touch()
    commit_all(source)
    git(source, "tag", "v1")
    copy_project(source, source_files(source), copy)
    assert (git(copy, "describe", "--tags", "--dirty"), git(copy, "ls-files")) == ("v1", "setup.py")
    git(copy, "tag", "--delete", "v1")
    assert git(source, "tag") == "v1"


@pytest.mark.slow
def test_a_fork_is_like_a_fresh_process_and_is_not_used_where_a_package_differs(sandbox):
    program = """
        import atexit, json, os, sys
        is_forked = "torch" in sys.modules
        import helper, numpy, transformers
        seen = [sys.argv, sys.path, sys.executable, sys.prefix, __name__, __file__, os.getcwd(), numpy.__version__]
        atexit.register(lambda: open(f"{transformers.__version__}.json", "w").write(json.dumps([is_forked, seen])))
    """
    sandbox.write("scripts/it.py", program)
    sandbox.write("scripts/helper.py", "")

    def observed(*options):
        result = measure(sandbox, "4.54..4.56", "--fresh", *options, "--", "python", "scripts/it.py", "a b")
        found = [json.loads((sandbox.folder / f"{release}.json").read_text()) for release in result["passes"]]
        return [is_forked for is_forked, _ in found], [seen for _, seen in found]

    (forked, in_fork), (fresh, in_fresh) = observed(), observed("--fork", "never")
    assert (forked, fresh, in_fork) == ([True, True], [False, False], in_fresh)
    sandbox.write("scripts/iniconfig.py", "")  # pytest, which is preloaded, has imported the real one.
    assert observed()[0] == [False, False]
