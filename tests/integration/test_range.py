"""`kvcompat range` on real releases. The sandbox lists 4.54.0, 4.54.1, 4.56.2 and 5.0.0."""

import json
import os
import signal

import pytest
from ranges import REACHES, READS_KEY_CACHE, measure, states
from sandbox import commit_all, finish, git, make_wheel, wait_for

from kvcompat.matrix.downstream.packages import copy_project
from kvcompat.matrix.downstream.project import source_files


def test_segments_name_the_line_and_the_change_and_a_cap_is_overridden(sandbox, tmp_path):
    capped = make_wheel(tmp_path, "capped", "1", {"capped.py": ""}, "Requires-Dist: transformers<4.40\n")
    sandbox.write("pyproject.toml", '[project]\nname = "x"\nversion = "1"\ndependencies = ["transformers>=4.54,<5"]\n')
    sandbox.write("src/library.py", READS_KEY_CACHE)
    command = "4.54..4.56", "--with", str(capped), "--", "python", "-c", "import capped, library"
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


def test_it_resumes_and_never_reuses_a_result_of_other_code(sandbox, tmp_path):
    outside, data = tmp_path / "outside.py", sandbox.write("data.txt", "1")
    outside.write_text("VALUE = 1")
    sandbox.write(
        "it.py",
        f"""
        import os, sys, time, transformers
        sys.path.append({str(tmp_path)!r})
        import outside
        log = open("runs.txt", "a")  # Left open, as scripts do.
        log.write(transformers.__version__ + " ")
        if transformers.__version__ == "4.56.2" and not os.path.exists("stopped"):
            os.mkdir("stopped")
            time.sleep(600)
        assert outside.VALUE == int(open("data.txt").read())
        """,
    )
    arguments = "4.54..4.56", "--", "python", "it.py"
    process = sandbox.start("range", *arguments)
    wait_for((sandbox.folder / "stopped").exists, "the second release")
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    assert measure(sandbox, *arguments)["passes"] == ["4.54.1", "4.56.2"]
    assert (sandbox.folder / "runs.txt").read_text().split() == ["4.54.1", "4.56.2"]

    arguments = "4.54", *arguments[1:]
    data.write_text("22")
    assert measure(sandbox, *arguments)["passes"] == []
    outside.write_text("VALUE = 22")
    assert measure(sandbox, *arguments)["passes"] == ["4.54.1"]


def test_a_new_test_a_new_data_file_and_a_restored_one_are_changes(sandbox):
    sandbox.write(
        "tests/test_a.py", f"{REACHES}import glob\ndef test_a(): [open(p).read() for p in glob.glob('data/*')]"
    )
    data = sandbox.write("data/one", "1")

    def is_reused():
        done = sandbox("range", "4.54", "--no-project", "--", "pytest", "--junitxml=out.xml", "tests")
        assert done.returncode == 0, done.stdout
        return "(reused)" in done.stderr

    assert [is_reused(), is_reused()] == [False, True]
    sandbox.write("tests/inner/test_b.py", "def test_b(): pass")
    assert not is_reused()
    sandbox.write("data/two", "2")
    assert not is_reused()
    before = data.stat()
    data.write_text("2")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_reused()


@pytest.mark.parametrize("fork", ["auto", "never"])
def test_a_test_that_clears_the_variables_is_still_watched(sandbox, fork):
    data = sandbox.write("data.txt", "1")
    test = "def test_a():\n    os.environ.clear()\n    os.environ['PYTEST_CURRENT_TEST'] = ''\n"
    sandbox.write("test_it.py", f"{REACHES}import os\n{test}    assert open('data.txt').read() == '1'")
    command = "4.54..4.56", "--fork", fork, "--", "pytest"
    assert measure(sandbox, *command)["passes"] == ["4.54.1", "4.56.2"]
    data.write_text("2")
    assert states(measure(sandbox, *command)) == [(["4.54.1", "4.56.2"], "fail")]


def test_a_shell_script_without_a_suffix_is_code(sandbox):
    for status, passes in ((0, ["4.54.1"]), (1, [])):
        sandbox.write("check", f'python -c "{REACHES}"\nexit {status}')
        assert measure(sandbox, "4.54", "--", "sh", "check")["passes"] == passes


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
