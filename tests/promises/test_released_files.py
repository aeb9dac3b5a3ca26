"""What released commits stored opens whole. 794d400 made the files in released/, and dbe5d97 those in its folder."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest
import tomlkit
from packaging.version import Version

from kvcompat.cli import main
from kvcompat.matrix.downstream import command_runner
from kvcompat.matrix.record.models_file import from_json, load_table, to_json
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


def test_the_matrix_keeps_every_result_and_every_bug(capsys):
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
def test_a_downstream_matrix_keeps_its_results(capsys, kind):
    for name, text in json.loads((RELEASED / "projects.json").read_text())[kind].items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    (block,) = report(capsys)["measured"]
    assert block["releases"] == {"4.54.1": {"tests": "pass"}, "4.56.2": {"tests": "fail"}}
    assert (block["stale"], main(["pin", "--check"])) == (True, 1)


def unpacked(name):
    Path(name).write_bytes(gzip.decompress((RELEASED / "dbe5d97" / f"{name}.gz").read_bytes()))
    return Path(name).read_text()


def test_the_second_released_matrix_keeps_every_result(capsys):
    stored, blocks = tomlkit.parse(unpacked("matrix.toml"))["measured"], report(capsys)["measured"]
    assert [list(block["releases"]) for block in blocks] == [block["releases"] for block in stored]
    for before, block in zip(stored, blocks, strict=True):
        order = before["releases"]
        expected = {
            (release, feature): state
            for feature, states in before["features"].items()
            for state, spans in states.items()
            for ends in (span.split("..") for span in spans)
            for release in order[order.index(ends[0]) : order.index(ends[-1]) + 1]
        }
        assert {(release, name): row[name] for release, row in block["releases"].items() for name in row} == expected


def test_the_released_models_keep_every_result_and_gain_their_causes():
    stored, table = json.loads(unpacked("models.json")), load_table(Path("models.json"))
    for model, spans in stored["models"].items():
        rows = {str(origin.release): row for origin, row in table.rows[model].items()}
        expected = {
            stored["runs"][run][0]: stored["rows"][row] for first, last, row in spans for run in range(first, last + 1)
        }
        assert {release: [list(row[check][:4]) for check in stored["checks"]] for release, row in rows.items()} == {
            release: [stored["cells"][cell] for cell in row] for release, row in expected.items()
        }
    assert from_json(json.loads(json.dumps(to_json(table))), "format 2") == table
    results = {result for rows in table.rows.values() for row in rows.values() for result in row.values()}
    starts = {(result.shimmed_cause.name, result.shimmed_reason[:8]) for result in results if result.shimmed_cause}
    assert starts == {("REFUSED", "refused:"), ("NO_SUCH_MODEL", "this rel"), ("UNREADABLE_CONFIG", "its conf")}


def test_a_result_file_keeps_every_verdict(capsys):
    text = gzip.decompress((RELEASED / "result.json.gz").read_bytes())
    Path("shard-1.json").write_bytes(text)
    (stored,), (part,) = json.loads(text)["results"], load_parts([Path()], CODE)
    (result,) = part.results
    assert (result.features, result.status) == (stored["features"], 0)
    assert [(found.test, found.state) for found in result.verdicts] == [
        (found["test"], found["state"]) for found in stored["verdicts"]
    ]
    assert Counter(result.bugs.values()) == {"mended": 7, "fault": 8}
    known = report(capsys, "--matrix", str(RELEASED / "matrix.toml"))["measured"][0]["faults"]
    assert set(result.bugs) <= {fault["name"] for fault in known}


def test_a_stored_run_opens():
    result = command_runner.load_run(RELEASED / "trial.json", Version("4.54.1"))
    assert (result.state, result.tests, result.reused) == ("pass", (("check_press.py::test_it", "passed", ""),), True)
