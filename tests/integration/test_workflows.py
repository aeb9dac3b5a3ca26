"""The workflows' own commands, run here on a small matrix, and runs that are killed or overlap."""

import json
import re
import shutil
import subprocess
import sys
import time
from operator import itemgetter
from pathlib import Path

import documented
import pytest
import tomlkit
import yaml
from hosted_runner import HostedRunner
from packaging.requirements import Requirement
from sandbox import CHECKOUT, commit_all, finish, git, make_wheel
from uv import find_uv_bin

FEATURES_AND_REUSE = itemgetter("features", "reused")
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in (CHECKOUT / ".github" / "workflows").iterdir()}


def test_only_two_jobs_can_write_and_no_pull_request_reaches_the_gpu():
    assert all(workflow["permissions"] == {"contents": "read"} for workflow in WORKFLOWS.values())
    jobs = {name: job for workflow in WORKFLOWS.values() for name, job in workflow["jobs"].items()}
    assert {name for name, job in jobs.items() if "permissions" in job} == {"pull-request", "publish"}
    assert not [step for step in jobs["publish"]["steps"] if "run" in step]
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
    pin = Requirement(re.search(r'"(transformers.+?)"', pyproject.read_text())[1]).specifier
    assert list(pin.filter(["4.54.0", "4.54.1", "4.55.4", "4.56.2", "5.0.0"])) == ["4.54.1", "4.56.2"]
    assert "5.0.0, fail: test\\_it.py::test\\_one" in (sandbox.folder / "changes.md").read_text()
    assert len(list(sandbox.folder.glob("kvcompat-results/junit-*.xml"))) == 2


def test_each_scheduled_check_is_a_session():
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list"], cwd=CHECKOUT, text=True)
    sessions = WORKFLOWS["figures"]["jobs"]["figure"]["strategy"]["matrix"]["session"]
    assert sorted(set(sessions) & set(re.findall(r"(?m)^[-*] (\S+)", listed))) == sessions


def test_the_docs_state_a_reachable_figure_for_each_score():
    for group, found in documented.places_found().items():
        labels = (tomlkit.loads(path.read_text()) for path in (CHECKOUT / "tests/labelled" / group).iterdir())
        assert 0 < found <= sum(len(library["sites"]) for library in labels)
    corpus = tomlkit.loads((CHECKOUT / "tests/model_files/corpus.toml").read_text())
    sizes = {name: len(" ".join(files.values()).split()) for name, files in corpus["sets"].items()}
    right = documented.files_right(sizes)
    assert list(right) == [(name, minor) for name in sizes for minor in corpus["releases"]]
    assert all(0 < count <= sizes[name] for (name, _), count in right.items())
    in_all, silent = documented.files_flagged()
    assert 0 < silent < in_all <= sum(sizes.values())


SMALL_MATRIX = """\
format = 1
[releases]
versions = ["4.47.1", "4.56.2"]
boundary = ["4.56"]
[extras]
transformers = ["one"]
"""
LOST_METHOD = """\
import kvcompat, transformers
kvcompat.legacy.enable()
if transformers.__version__ == "4.57.0":
    with pytest.raises(kvcompat.legacy.LegacyError):
        transformers.PreTrainedModel.get_memory_footprint
else:
    assert callable(transformers.PreTrainedModel.get_memory_footprint)
"""


def publish(sandbox, page, release, as_version=None):
    """Put a real release on a mock index. Under another version it loses a method."""
    program = """
        import importlib.metadata as m, json
        package = m.distribution("transformers")
        print(json.dumps([str(package.locate_file("")), [r for r in package.requires if "extra" not in r]]))
    """
    site, requirements = json.loads(sandbox.python(release, program))
    files = {str(path.relative_to(site)): path.read_text() for path in Path(site, "transformers").rglob("*.py")}
    if as_version:
        for name, old, new in (("__init__", release, as_version), ("modeling_utils", "get_memory_footprint", "size")):
            files[f"transformers/{name}.py"] = files[f"transformers/{name}.py"].replace(old, new)
    headers = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    wheel = make_wheel(page, "transformers", as_version or release, files, headers)
    with (page / "index.html").open("a") as links:
        links.write(f'<a href="{wheel.name}">{wheel.name}</a>\n')
    return wheel


def small_repository(sandbox, folder):
    """This project with two releases, one test in its suite, and two releases in a shard."""
    litter = shutil.ignore_patterns("__pycache__")
    for name in (".github", "docs", "examples", "tests"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=litter)
    for name in (".gitignore", "LICENSE", "README.md", "models.json", "noxfile.py", "pyproject.toml", "setup.py"):
        shutil.copy(CHECKOUT / name, folder)
    sandbox.set_suite(one=LOST_METHOD)
    shutil.copytree(sandbox.package, folder / "compat", ignore=shutil.ignore_patterns("__pycache__", "examples"))
    (folder / "matrix.toml").write_text(SMALL_MATRIX)
    jobs = folder / ".github" / "jobs.py"
    jobs.write_text(jobs.read_text().replace("SHARD = 12", "SHARD = 2"))
    commit_all(folder)
    return folder


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 11), reason="the workflows run on Python 3.11")
def test_the_pull_request_for_a_new_release_passes_its_checks(sandbox, tmp_path):
    (page := tmp_path / "index" / "transformers").mkdir(parents=True)
    publish(sandbox, page, "4.47.1")
    publish(sandbox, page, "4.56.2")
    new = publish(sandbox, page, "4.56.2", as_version="4.57.0")
    origin, tools = small_repository(sandbox, tmp_path / "origin"), tmp_path / "tools"
    runner = HostedRunner(tmp_path / "runner", origin)
    runner.env |= {
        "KVCOMPAT_TORCH_FROM": sandbox.python("4.56.2", "import sys; print(sys.executable)"),
        "KVCOMPAT_CACHE_DIR": str(tmp_path / "cache"),
        "KVCOMPAT_JOBS": "1",
        "KVCOMPAT_MAIN": str(new),
        "UV_INDEX": page.parent.as_uri(),
        "UV_INDEX_STRATEGY": "first-index",
    }
    # Every job checks out to one place, so one editable install stands for the setup action.
    runner.check_out()
    subprocess.run([find_uv_bin(), "venv", "--python", sys.executable, tools], check=True)
    install = [find_uv_bin(), "pip", "install", "--python", tools, "--editable", ".", "--group=tests", "--group=lint"]
    subprocess.run(install, cwd=runner.workspace, check=True)
    runner.setup_path = tools / "bin"
    one_model = 'if [ "$1" = models ]; then set -- "$@" --model gpt2; fi'
    (tools / "bin" / "kvcompat").write_text(f'#!/bin/sh\n{one_model}\nexec "{tools}/bin/python" -m kvcompat "$@"')

    results = runner.run(WORKFLOWS["matrix"])

    assert results == dict.fromkeys(["plan", "shard", "merge", "pull-request"], "success")
    assert "pr create --head support-matrix" in runner.gh_calls.read_text()
    runner.check_out("support-matrix")
    assert runner.shell("nox --sessions pins")
    current = "lost_members_is_current or history_are_current or page_is_current or readme"
    assert runner.shell(f"cd tests/unit; pytest test_changes.py test_upstream_page.py test_report.py -k '{current}'")
    lost = "compat/shims/legacy/_imports/lost_members.py"
    assert runner.shell(f"ruff check {lost}; ruff format --check {lost}")
    assert "get_memory_footprint" in (runner.workspace / lost).read_text()
    assert "4.57.0" in json.loads((runner.workspace / "compat/matrix/record/fingerprints.json").read_text())
    project = tomlkit.loads((runner.workspace / "pyproject.toml").read_text())["project"]
    assert "4.57.0" in Requirement(project["optional-dependencies"]["transformers"][0]).specifier
    assert "compat/migrate/history/history.zip" in git(origin, "diff", "--name-only", "main", "support-matrix")


@pytest.mark.parametrize("other", [None, "noxfile.py"])
def test_the_job_that_can_write_proposes_only_generated_files(tmp_path, other):
    names = ["matrix.toml", "compat/migrate/history/history.zip", "noxfile.py"]
    job = WORKFLOWS["matrix"]["jobs"]["pull-request"]
    assert [step["uses"].partition("@")[0] for step in job["steps"][:-1]] == [
        "actions/checkout",
        "actions/download-artifact",
    ]
    for name in {*names, *re.search(r"files=\(([^)]*)", job["steps"][-1]["run"])[1].split()}:
        (path := tmp_path / "origin" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old\n")
    commit_all(origin := tmp_path / "origin")
    runner = HostedRunner(tmp_path / "runner", origin)
    runner.check_out()
    for name in filter(None, [*names[:2], other]):
        (runner.workspace / name).write_bytes(b"\0new")
    (proposal := runner.artifacts / "proposal").mkdir()
    assert runner.shell(f"git diff --binary > '{proposal}/proposal.patch'; touch '{proposal}/changes.md'")

    assert runner.run_job(job, {})["result"] == ("failure" if other else "success")

    if other:
        assert (git(origin, "branch", "--list", "support-matrix"), runner.gh_calls.exists()) == ("", False)
    else:
        assert git(origin, "diff", "--name-only", "main", "support-matrix").split() == sorted(names[:2])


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


def test_a_changed_record_of_bugs_judges_stored_outcomes_again(sandbox):
    sandbox.set_suite(one="assert 1 == 2")
    assert sandbox.run("4.54")["features"] == {"one": "fail"}
    fault = '[[bugs]]\nname="n"\nfeature="one"\nreleases="4.54"\ntests="*"\nsymptom="1 == 2"\nreason="known"'
    (sandbox.package / "suite" / "upstream_bugs.toml").write_text(fault)
    assert FEATURES_AND_REUSE(sandbox.run("4.54")) == ({"one": "fault"}, True)
    (sandbox.package / "suite" / "upstream_bugs.toml").write_text("")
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
