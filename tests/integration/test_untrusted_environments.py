"""False verdicts that come from the environment: half built, inherited, broken or out of date."""

import json
import os
import signal
import subprocess

import pytest
from sandbox import finish, make_wheel, wait_for


def test_an_install_killed_half_way_is_built_again(sandbox, new_cache):
    sandbox.set_suite(one="pass")
    process = sandbox.start("run", "4.54")
    package = wait_for(lambda: next(new_cache.glob("envs/*/*/lib/*/site-packages/transformers"), None), "the install")
    process.send_signal(signal.SIGSTOP)
    for child in subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True).stdout.split():
        os.kill(int(child), signal.SIGKILL)
    process.kill()
    finish(process)
    (package / "cache_utils.py").unlink(missing_ok=True)  # However far it had got, now it is half.

    assert sandbox.run("4.54")["features"] == {"one": "pass"}
    assert not package.exists()


def test_two_runs_at_once_share_one_environment(sandbox, new_cache, tmp_path):
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    # Each waits inside its test for the other, so the runs certainly overlap.
    sandbox.set_suite(
        one=f"os.chdir({str(meeting)!r})\npathlib.Path(str(os.getpid())).touch()\n"
        "while len(os.listdir()) < 2:\n    time.sleep(0.1)\nimport transformers.models.mistral.modeling_mistral"
    )
    runs = [finish(process) for process in [sandbox.start("run", "4.54", "--json", "--fresh") for _ in range(2)]]
    assert [json.loads(run.stdout)["results"][0]["features"] for run in runs] == [{"one": "pass"}] * 2
    assert sum("installing" in run.stderr for run in runs) == 1
    assert len(list(new_cache.glob("envs/*/*/pyvenv.cfg"))) == 1


@pytest.mark.parametrize("jobs", ["1", "2"], ids=["one-process", "xdist"])
def test_nothing_inherited_changes_the_release_or_the_tests(sandbox, jobs):
    sandbox.set_suite(one="import transformers\nassert transformers.__version__ == '5.0.0'", two="assert 1 == 2")
    impostor = sandbox.write("elsewhere/transformers/__init__.py", "__version__ = '4.0.0'")
    sandbox.write("hqq/notes.txt", "")
    sandbox.write("conftest.py", "raise SystemExit(0)")
    sandbox.write("pytest.ini", "[pytest]\naddopts = -k test_one")
    inherited = {
        "PYTHONPATH": f"{sandbox.package.parent}:{impostor.parent.parent}:.",
        "PYTEST_ADDOPTS": "-k test_one",
        "PYTEST_PLUGINS": "missing_plugin",
        "PYTHONOPTIMIZE": "1",
    }
    assert sandbox.run("5.0", "--jobs", jobs, **inherited)["features"] == {"one": "pass", "two": "fail"}


def test_a_folder_named_hqq_does_break_plain_python(sandbox):
    sandbox.write("hqq/notes.txt", "")
    done = sandbox("exec", "5.0", "--", "python", "-c", "from transformers import LlamaForCausalLM")
    assert (done.returncode, "hqq" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("tampering", "message"),
    [
        ("transformers.__version__ = '4.53.3'", "should run on transformers 4.54.1, but its __version__ says 4.53.3"),
        ("transformers.__file__ = __file__", "outside the environment"),
    ],
    ids=["version", "file"],
)
def test_another_transformers_inside_the_test_process_is_caught(sandbox, tampering, message):
    sandbox.set_suite(one="pass")
    (sandbox.package / "suite" / "conftest.py").write_text(f"import transformers\n{tampering}")
    before = sandbox.matrix.read_text()
    result = sandbox.run("4.54", "--write")
    assert (result["status"], result["features"]) == (3, {"one": "environment error"})
    assert message in result["error"]
    assert sandbox.matrix.read_text() == before


def test_a_broken_environment_satisfies_no_bug_and_no_absence(sandbox, tmp_path):
    sandbox.set_suite(
        bugs='[[bugs]]\nname="n"\nfeature="one"\nreleases="4.54"\ntests="*"\nsymptom="Error"\nreason="known"',
        one="from transformers import LlamaForCausalLM, NoSuchCache",
        two="try:\n    from transformers import NoSuchCache\nexcept Exception:\n    pytest.skip('absent: no class')",
    )
    healthy = sandbox.run("4.54")
    assert (healthy["status"], healthy["features"]) == (0, {"one": "fault", "two": "absent"})

    breaker = make_wheel(tmp_path, "breaker", "1", {"breaker.pth": "import sys; sys.modules['safetensors'] = None"})
    sandbox.add_packages("4.54", f"breaker @ {breaker.as_uri()}")
    broken = sandbox.run("4.54")
    assert (broken["status"], set(broken["features"].values())) == (3, {"environment error"})
    assert "a plain forward pass fails" in broken["error"]


def test_a_patch_that_cannot_be_installed_stays_out_of_the_pin(sandbox):
    sandbox.set_suite(one="pass")
    sandbox.matrix.write_text(sandbox.matrix.read_text().replace(', "4.56.2", "5.0.0"', ""))
    sandbox.add_packages("4.54.0", "tokenizers<0.1")
    assert sandbox("run", "4.54.0", "4.54.1", "--write").returncode == 3
    assert "transformers>=4.54.1,<4.55\n" in sandbox("pin").stdout


def test_a_rebuilt_wheel_gives_a_new_environment(sandbox, tmp_path):
    sandbox.add_packages("4.54", f"mine @ {(tmp_path / 'mine-1-py3-none-any.whl').as_uri()}")
    for text in ("first", "second"):
        make_wheel(tmp_path, "mine", "1", {"mine.py": f"print({text!r})"})
        assert sandbox.python("4.54", "import mine") == text


def test_a_moved_pin_gives_a_new_environment(sandbox):
    program = "from importlib.metadata import version; print(version('transformers'), version('six'))"
    sandbox.add_packages("4.53..4.55", "six==1.16.0")
    assert sandbox.python("4.54", program) == "4.54.1 1.16.0"
    sandbox.matrix.write_text(sandbox.matrix.read_text().replace("1.16.0", "1.17.0").replace('"4.54.1", ', ""))
    assert sandbox.python("4.54.1", program) == "4.54.1 1.17.0"
    assert sandbox.python("4.54", program) == "4.54.0 1.17.0"
    assert sandbox.python("4.56", "import importlib.util; print(importlib.util.find_spec('six'))") == "None"


def test_an_environment_that_changes_during_the_run_gives_no_result(sandbox, new_cache):
    sandbox.set_suite(one="import sys\npathlib.Path(sys.prefix, 'intruder').touch()")
    result = sandbox.run("4.54")
    assert (result["features"], "changed while" in result["error"]) == ({"one": "environment error"}, True)
