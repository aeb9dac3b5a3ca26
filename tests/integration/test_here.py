"""`run --here` tests what is installed, with no index and no uv."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.record.results import Result
from kvcompat.matrix.states import State

NO_INDEX = {"UV_NO_INDEX": "1", "UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
PARTS = """
one = { title = "One", features = ["one"], files = ["suite/test_it.py"] }
two = { title = "Two", features = ["two"], files = ["suite/test_it.py"] }
"""


@pytest.fixture
def package(sandbox, new_cache):
    """The folder of the transformers 4.54.1 that `--here` finds. Importing uv would fail."""
    program = "import importlib.util; print(importlib.util.find_spec('transformers').origin)"
    python = sandbox.env["KVCOMPAT_TORCH_FROM"]
    (sandbox.package.parent / "uv.py").write_text("raise SystemExit('uv was used')")
    sandbox.env |= NO_INDEX
    sandbox.set_suite(one="import transformers; assert transformers.__version__ == '4.54.1'", two="pass")
    return Path(subprocess.check_output([python, "-c", program], text=True).strip()).parent


def test_shards_deal_out_the_parts_and_merge_into_one_release(sandbox, package, new_cache):
    (sandbox.package / "suite" / "parts.toml").write_text(PARTS)
    assert sandbox.run("--here", "--shard", "1/2")["features"] == {"one": "pass"}
    assert "shards are missing: 2/2" in sandbox("merge", "kvcompat-results").stderr
    shown = sandbox("run", "--here", "--shard", "2/2")
    assert (shown.returncode, "Two: 1 of 1 pass" in shown.stdout, "One" in shown.stdout) == (0, True, False)
    assert sandbox("merge", "kvcompat-results").returncode == 0
    (block,) = load_matrix(sandbox.matrix).measured
    assert {str(release): list(row) for release, row in block.results.items()} == {"4.54.1": ["one", "two"]}
    assert not (new_cache / "envs").exists()

    # A shard without a result must not cost the release the results that it has.
    before, lost = sandbox.matrix.read_text(), next(sandbox.matrix.parent.rglob("shard-2-of-2-*.json"))
    stored = json.loads(lost.read_text())
    states = dict.fromkeys(["one", "two"], State.ENVIRONMENT_ERROR)
    stored["results"] = [Result(Version("4.54.1"), states, error="the card fell off the bus").to_json()]
    lost.write_text(json.dumps(stored))
    assert (sandbox("merge", "kvcompat-results").returncode, sandbox.matrix.read_text()) == (3, before)


def test_a_patched_transformers_is_tested_and_never_recorded(sandbox, package, tmp_path):
    copy = shutil.copytree(package, tmp_path / "patched" / "transformers")
    with (copy / "cache_utils.py").open("a") as file:
        file.write("\nPATCHED = True\n")
    sandbox.set_suite(one="from transformers.cache_utils import PATCHED")
    sandbox.env["PYTHONPATH"] += f":{copy.parent}"
    before = sandbox.matrix.read_text()
    done = sandbox("run", "--here", "--json", "--out", "out")
    assert json.loads(done.stdout)["results"][0]["features"] == {"one": "pass"}
    for refused in (done, sandbox("merge", "out"), sandbox("run", "--here", "--write")):
        assert "is not that of the published transformers 4.54.1" in refused.stderr
    assert sandbox.matrix.read_text() == before
    assert "is not that of the published" in next(sandbox.matrix.parent.rglob("summary-*.md")).read_text()
    assert "1 of 1 pass" in sandbox("run", "--here").stdout


def test_what_is_missing_is_named(sandbox, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    done = sandbox("run", "--here", "--torch-from", tmp_path / "empty")
    assert (done.returncode, "lacks torch>=2.6, transformers, hypothesis>=6.120, pytest>=8.3" in done.stderr) == (
        3,
        True,
    )
