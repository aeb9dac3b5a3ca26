"""A green `range --check` means that what is declared was checked."""

import shlex
from pathlib import Path

import yaml
from ranges import REACHES, declare, measure
from sandbox import make_wheel


def test_the_workflow_of_init_turns_red_when_a_breaking_release_is_published(sandbox, tmp_path):
    """The index has only this project's two stand-ins for transformers; pytest comes from the usual one."""
    page = tmp_path / "index" / "transformers"
    page.mkdir(parents=True)

    def publish(version, code):
        files = {"transformers/__init__.py": code, "transformers/modeling_utils.py": ""}
        make_wheel(page, "transformers", version, files)
        (page / "index.html").write_text("".join(f'<a href="{w.name}">{w.name}</a>' for w in page.glob("*.whl")))

    publish("5.27.1", "def old_name(): pass")
    # The stand-ins have no model for the plain forward pass that precedes a failing verdict.
    (sandbox.package / "suite" / "canary.py").write_text("def examine(): return {'error': None}")
    sandbox.env["KVCOMPAT_TORCH_FROM"] = sandbox.python("4.54", "import sys; print(sys.executable)")
    sandbox.env["UV_INDEX"] = page.parent.as_uri()
    sandbox.matrix.unlink()
    declare(sandbox, "transformers>=5.27.1")
    sandbox.write("test_it.py", "import transformers\ndef test_it(): transformers.old_name()")
    assert sandbox("init", "5.27.1").returncode == 0
    workflow = yaml.safe_load(Path(sandbox.folder, ".github/workflows/kvcompat.yml").read_text())
    job = workflow["jobs"]["range"]

    def errors():
        lines = [
            job["steps"][-1]["run"].replace("${{ matrix.shard }}", part) for part in job["strategy"]["matrix"]["shard"]
        ]
        runs = [sandbox(*shlex.split(line.removeprefix("kvcompat"))) for line in lines]
        return [(done.returncode, done.stderr.splitlines()[-1]) for done in runs if done.returncode]

    assert errors() == []
    publish("5.90.0", "")
    assert errors() == [(1, "error: the declared range allows releases that fail: 5.90.0")]


def test_a_check_of_no_allowed_release_is_no_pass(sandbox):
    declare(sandbox, "transformers==4.36.2")
    result = measure(sandbox, "4.54.1", "--check", "--", "python", "-c", REACHES)
    assert (result["status"], result["admitted_not_run"]) == (3, ["4.36.2"])
    assert "were left out: 1 (4.36.2)" in result["stderr"]


def test_offline_it_says_how_old_its_list_is(sandbox):
    declare(sandbox, "transformers>=4.54,<4.56")
    sandbox.matrix.write_text('format = 1\n[releases]\nversions = ["4.54.1"]\nlisted-on = "2025-08-01"')
    result = measure(sandbox, "4.54", "--", "python", "-c", REACHES, UV_OFFLINE="1")
    assert "ends at 4.54.1, and is " in result["stderr"]
    assert "days old (2025-08-01)" in result["stderr"]
    assert result["admitted_not_run"] == ["4.54.0", "4.55.0", "4.55.1", "4.55.2", "4.55.3", "4.55.4"]


def test_a_patch_that_is_newer_than_the_list_is_checked_and_never_written_unseen(sandbox):
    sandbox.matrix.write_text('format = 1\n[releases]\nversions = ["4.54.0"]')
    declare(sandbox, "transformers>=4.54,<4.55")
    command = "--", "python", "-c", REACHES
    assert measure(sandbox, "4.54", *command)["pin"] == ">=4.54.0,<=4.54.0"
    assert measure(sandbox, "4.54", "--check", *command)["run"] == ["4.54.0", "4.54.1"]
