"""The workflows' own commands, run here on a small matrix, and runs that are killed or overlap."""

import json
import subprocess
import sys
import time
from operator import itemgetter

import pytest
import yaml
from sandbox import CHECKOUT, finish, make_wheel

FEATURES_AND_REUSE = itemgetter("features", "reused")
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in (CHECKOUT / ".github" / "workflows").iterdir()}


def test_only_one_job_can_write_and_no_pull_request_reaches_the_gpu():
    assert all(workflow["permissions"] == {"contents": "read"} for workflow in WORKFLOWS.values())
    jobs = {name: job for workflow in WORKFLOWS.values() for name, job in workflow["jobs"].items()}
    assert [name for name, job in jobs.items() if "permissions" in job] == ["pull-request"]
    assert [name for name, job in jobs.items() if job["runs-on"] != "ubuntu-latest"] == ["cuda"]
    assert set(WORKFLOWS["gpu"][True]) == {"schedule", "workflow_dispatch"}  # YAML reads `on` as true.


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the workflows run on Python 3.11")
def test_the_scheduled_run_from_its_plan_to_the_pin(sandbox, tmp_path):
    sandbox.set_suite(one="import transformers\nassert transformers.__version__ != '5.0.0'")
    sandbox.matrix.write_text(
        sandbox.matrix.read_text().replace('"4.54.0", ', "").replace("[extras]", 'boundary = ["4.54"]\n[extras]')
    )
    pyproject = sandbox.write("pyproject.toml", '[project]\nname = "x"\n')
    sandbox.write(".github/jobs.py", (CHECKOUT / ".github" / "jobs.py").read_text().replace("SHARD = 12", "SHARD = 2"))
    sandbox.write("bin/kvcompat", f'#!/bin/sh\nexec "{sys.executable}" -m kvcompat "$@"').chmod(0o755)
    (sandbox.folder / "bin" / "python").symlink_to(sys.executable)

    def step(job, name, **env):
        (found,) = [entry for entry in WORKFLOWS["matrix"]["jobs"][job]["steps"] if entry.get("id") == name]
        variables = {**sandbox.env, **env, "PATH": f"{sandbox.folder / 'bin'}:{sandbox.env['PATH']}"}
        return subprocess.run(["bash", "-e", "-c", found["run"]], cwd=sandbox.folder, env=variables).returncode

    step("plan", "jobs", GITHUB_OUTPUT="outputs")
    outputs = dict(line.split("=") for line in (sandbox.folder / "outputs").read_text().splitlines())
    assert outputs == {"boundary": '["4.54"]', "shards": '["1/2", "2/2"]', "everything": "4.54.1..main"}
    main = str(make_wheel(tmp_path, "transformers", "9", {"transformers/__init__.py": ""}))  # It cannot be used.

    assert step("shard", "run", EVERYTHING=outputs["everything"], SHARD="1/2", KVCOMPAT_MAIN=main) == 1
    assert (step("merge", "merge"), step("merge", "pin"), pyproject.read_text()) == (1, 1, '[project]\nname = "x"\n')
    assert step("shard", "run", EVERYTHING=outputs["everything"], SHARD="2/2", KVCOMPAT_MAIN=main) == 3
    assert (step("merge", "merge"), step("merge", "pin")) == (1, 0)
    assert "transformers>=4.54.1,!=4.55.*,<4.57" in pyproject.read_text()
    assert "5.0.0, fail: test\\_it.py::test\\_one" in (sandbox.folder / "changes.md").read_text()
    assert len(list(sandbox.folder.glob("kvcompat-results/junit-*.xml"))) == 2


def cells(sandbox):
    measured = json.loads(sandbox("report", "--json").stdout)["measured"]
    return {release: states for block in measured for release, states in block["releases"].items()}


@pytest.mark.slow
def test_runs_that_are_killed_or_overlap_lose_no_result_and_record_no_false_one(sandbox):
    sandbox.set_suite(one="pass", two="import transformers\ntime.sleep(0.5)\nassert transformers.__version__[0] == '4'")
    right = {release: {"one": "pass", "two": "pass"} for release in ("4.54.1", "4.56.2")}
    right["5.0.0"] = {"one": "pass", "two": "fail"}
    finished = set()
    for lines, delay in [(1, 0), (3, 0.2), (4, 0)]:
        process = sandbox.start("run", "--write", "--jobs", "2")
        said = [process.stderr.readline() for _ in range(lines)]
        time.sleep(delay)
        process.kill()
        finish(process)
        assert not any(line.startswith(f"{release}: testing") for line in said for release in finished)
        finished |= {line.split()[1].rstrip(":") for line in said if " 2 pass" in line}
        assert cells(sandbox).items() <= right.items()
    assert finished
    both = [sandbox.start("run", "--write", *releases) for releases in (["4.54", "5.0"], ["4.56", "5.0"])]
    assert [finish(process).returncode for process in both] == [1, 1]
    assert cells(sandbox) == right


@pytest.mark.slow
def test_forked_tests_end_as_fresh_ones_do(sandbox):
    sandbox.set_suite(one="pass", two="assert 1 == 2", three="os._exit(0)", four="ctypes.string_at(0)")

    def verdicts(fork):
        results = json.loads(sandbox("run", "4.54", "4.56", "--json", "--fresh", "--fork", fork).stdout)["results"]
        return [(result["features"], result["verdicts"]) for result in results]

    forked = verdicts("auto")
    assert forked[0][0] == {"one": "pass", "two": "fail", "three": "crash", "four": "crash"}
    assert forked == verdicts("never")


def test_a_changed_record_of_faults_judges_stored_outcomes_again(sandbox):
    sandbox.set_suite(one="assert 1 == 2")
    assert sandbox.run("4.54")["features"] == {"one": "fail"}
    fault = '[[faults]]\nname="n"\nfeature="one"\nreleases="4.54"\ntests="*"\nsymptom="1 == 2"\nreason="known"'
    (sandbox.package / "suite" / "faults.toml").write_text(fault)
    assert FEATURES_AND_REUSE(sandbox.run("4.54")) == ({"one": "fault"}, True)
    (sandbox.package / "suite" / "faults.toml").write_text("")
    assert sandbox.run("4.54")["features"] == {"one": "fail"}


def test_a_fresh_run_that_gives_no_result_drops_the_stored_pass(sandbox, new_cache):
    switch = sandbox.folder / "broken"
    spoil = "pathlib.Path(transformers.__file__).with_name('added').touch()"
    sandbox.set_suite(one=f"import transformers\nif os.path.exists({str(switch)!r}): {spoil}")
    assert sandbox.run("4.54")["features"] == {"one": "pass"}
    switch.touch()
    assert sandbox("run", "4.54", "--fresh").returncode == 3
    switch.unlink()
    assert FEATURES_AND_REUSE(sandbox.run("4.54")) == ({"one": "pass"}, False)


def test_an_interrupted_shard_leaves_no_results_to_merge_and_no_green_junit_file(sandbox):
    sandbox.set_suite(one="time.sleep(60)")
    process = sandbox.start("run", "4.54", "--shard", "1/1")
    next(line for line in process.stderr if "testing" in line)
    process.terminate()
    finish(process)
    junit, _summary = sorted((sandbox.folder / "kvcompat-results").iterdir())
    assert 'errors="1"' in junit.read_text()
