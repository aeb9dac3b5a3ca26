"""What commit 794d400 stored opens whole. That commit made the files in released/."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest
from packaging.version import Version

from kvcompat.cli import main
from kvcompat.matrix.downstream import trials
from kvcompat.matrix.runs.shards import load_parts

RELEASED = Path(__file__).with_name("released")
CODE = "63921026f03098e6"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KVCOMPAT_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "project" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")


def report(capsys, *options):
    capsys.readouterr()
    assert main(["report", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_matrix_keeps_every_cell_and_every_fault(capsys):
    blocks = report(capsys, "--matrix", str(RELEASED / "matrix.toml"))["measured"]
    assert [(len(block["releases"]), len(block["faults"])) for block in blocks] == [(124, 70), (5, 26), (5, 27)]
    cells = blocks[0]["releases"]
    assert {len(row) for row in cells.values()} == {54}
    assert (cells["4.54.0"]["flash"], cells["4.54.0"]["reset"], cells["4.37.0"]["static"]) == (
        "fault",
        "mended",
        "absent",
    )
    (drift,) = (fault for fault in blocks[0]["faults"] if fault["reason"].startswith("Every layer adds to one counter"))
    assert (drift["releases"], drift["shimmed"]) == (["4.54.0..4.55.4"], "mended")


@pytest.mark.parametrize("kind", ["standard", "poetry"])
def test_a_downstream_matrix_is_still_evidence(capsys, kind):
    for name, text in json.loads((RELEASED / "projects.json").read_text())[kind].items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    (block,) = report(capsys)["measured"]
    assert (block["stale"], block["releases"]) == (False, {"4.54.1": {"tests": "pass"}, "4.56.2": {"tests": "fail"}})
    assert main(["pin", "--check"]) == 0
    Path("press/__init__.py").write_text("changed = True\n")
    assert (main(["pin", "--check"]), report(capsys)["measured"][0]["stale"]) == (1, True)


def test_a_result_file_keeps_every_verdict(capsys):
    text = gzip.decompress((RELEASED / "result.json.gz").read_bytes())
    Path("shard-1.json").write_bytes(text)
    (stored,), (part,) = json.loads(text)["results"], load_parts([Path()], CODE)
    (result,) = part.results
    assert (result.features, result.status) == (stored["features"], 0)
    assert [(found.test, found.state) for found in result.verdicts] == [
        (found["test"], found["state"]) for found in stored["verdicts"]
    ]
    assert Counter(result.faults.values()) == {"mended": 7, "fault": 8}
    known = report(capsys, "--matrix", str(RELEASED / "matrix.toml"))["measured"][0]["faults"]
    assert set(result.faults) <= {fault["name"] for fault in known}


def test_a_stored_trial_opens():
    trial = trials.load_trial(RELEASED / "trial.json", Version("4.54.1"))
    assert (trial.state, trial.tests, trial.reused) == ("pass", (("check_press.py::test_it", "passed", ""),), True)
