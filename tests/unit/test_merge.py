"""Joining shards. tests/integration/test_workflows.py makes real ones."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.record.results import Result, Verdict
from kvcompat.matrix.record.support import Platform
from kvcompat.matrix.reports.junit import junit_xml
from kvcompat.matrix.runs.current_suite import current_suite
from kvcompat.matrix.runs.shards import Part, Shard, save_part
from kvcompat.matrix.states import State

PLATFORM = Platform("3.11", "2.6.0", "cpu", "none")


@pytest.fixture
def shard(project):
    matrix = load_matrix()
    releases, code = tuple(matrix.catalog.last_patches), current_suite(matrix).code

    def save(text, folder="results", read="pass", keep=None, **changes):
        states = {"read": State(read), "write": State.PASS}
        results = [Result(r, states, platform=PLATFORM, code=code) for r in Shard.parse(text).choose(releases)]
        results = [replace(result, **changes) for result in results[:keep]]
        Path(folder).mkdir(exist_ok=True)
        save_part(Part(Shard.parse(text), releases, "cpu", code, results), Path(folder))

    return save


@given(st.integers(1, 200))
def test_shards_cover_each_release_once(count):
    releases = range(125)
    assert sorted(r for index in range(count) for r in Shard(index + 1, count).choose(releases)) == list(releases)


def test_a_whole_run_is_recorded_and_what_newly_fails_is_named(project, shard):
    project.measure("4.56.2 4.57.6 5.0.0")
    shard("1/2")
    shard("2/2", "elsewhere", read="fail")
    output = project("merge", "results", "elsewhere")
    assert (output.status, "Newly failing\n  read on 4.57.6, 5.1.0: fail, was pass" in output.out) == (1, True)
    assert [states["read"] for states in load_matrix().measured[0].results.values()] == ["pass", "fail", "pass", "fail"]


@pytest.mark.parametrize("folders", [("a", "b"), ("b", "a")])
def test_of_two_results_for_a_result_the_worse_is_kept(project, shard, folders):
    shard("1/1", "a", features={"read": State.CRASH, "write": State.PASS, "copy": State.UPSTREAM_BUG})
    shard("1/1", "b", features={"read": State.PASS, "write": State.FAIL, "copy": State.NOT_RUN})
    project("merge", *folders)
    assert list(load_matrix().measured[0].results.values()) == [{"read": "crash", "write": "fail", "copy": "fault"}] * 4


def test_a_shard_of_one_platform_does_not_stand_in_for_that_of_another(project, shard):
    shard("1/2")
    shard("2/2")
    shard("1/2", platform=replace(PLATFORM, python="3.10"))
    assert "these shards are missing: 2/2" in project("merge", "results").err
    shard("2/2", platform=replace(PLATFORM, python="3.10"))
    assert project("merge", "results").status == 0
    assert [len(measurement.results) for measurement in load_matrix().measured] == [4, 4]


@pytest.mark.parametrize("first_try", [{"keep": 0}, {"platform": None, "error": "no index", "error_status": 3}])
def test_a_shard_that_was_run_again_replaces_the_try_that_gave_nothing(project, shard, first_try):
    shard("1/2")
    shard("2/2", **first_try)
    shard("2/2")
    assert (project("merge", "results").status, len(load_matrix().measured[0].results)) == (0, 4)


def test_a_release_without_a_result_is_named_first(project, shard):
    project.measure()
    shard("1/2")
    shard("2/2", platform=None, error="a plain forward pass fails", error_status=3)
    output = project("merge", "results")
    assert (output.status, output.out.splitlines()[:2]) == (3, ["No result", "  4.57.6: a plain forward pass fails"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"torch": "2.6.0"', '"torch": 2.6'),
        ('"torch": "2.6.0"', r'"torch": "\ud800"'),
        ('"error_status": 0', '"error_status": "x"'),
        ('"detail": ""', '"detail": null'),
        ('"commit": ""', '"commit": 1'),
        ('"results":', '"code": [], "results":'),
        ('"results":', '"releases": [], "results":'),
        ('"commit": ""', '"commit": "", "base": null'),
    ],
)
def test_a_value_of_the_wrong_type_records_nothing(project, shard, old, new):
    shard("1/1", verdicts=(Verdict("test_it", "read", State.PASS),))
    (path,) = Path("results").iterdir()
    path.write_text(path.read_text().replace(old, new))
    before = project.files()
    assert ("not a whole result file" in project("merge", "results").err, project.files()) == (True, before)


@pytest.mark.parametrize(
    ("second", "status", "message"),
    [
        (None, 1, "these shards are missing: 2/2"),
        ({"keep": 1}, 1, "shard 2/2 was interrupted before 5.1.0"),
        ({"code": "other"}, 2, "measured with other code"),
        ({"filtered": True}, 2, "filtered run"),
        ({"features": {"a = 1\nb": State.PASS}}, 2, "not a whole result file"),
    ],
)
def test_anything_less_records_nothing(project, shard, second, status, message):
    shard("1/2")
    if second:
        shard("2/2", **second)
    before = project.files()
    output = project("merge", "results")
    assert (output.status, message in output.err, output.out, project.files()) == (status, True, "", before)


def test_an_empty_folder_a_cut_file_and_a_newer_format(project, shard):
    assert project("merge", "nowhere").status == 1
    shard("1/1")
    (path,) = Path("results").iterdir()
    whole = path.read_text()
    for text, message in [(whole[:-9], "not a whole result"), (json.dumps({"format": 2}), "has format 2")]:
        path.write_text(text)
        assert message in project("merge", "results").err


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/999", "a/b"])
def test_a_bad_shard(project, text):
    assert "--shard takes I/N" in project("run", "--shard", text).err


def test_junit_tells_failures_from_errors_and_known_upstream_bugs():
    states = State.PASS, State.FIXED, State.UPSTREAM_BUG, State.CRASH, State.NOT_RUN
    verdicts = tuple(Verdict(f"test_{state.name}", "read", state, "<a>\x1b") for state in states)
    tested, lost = ElementTree.fromstring(junit_xml([Result("main", {}, verdicts), Result("main", error="no index")]))
    assert [[child.tag for child in case] for case in tested] == [[], [], ["skipped"], ["failure"], ["error"]]
    assert (tested[3][0].get("message"), lost.get("errors"), lost[0][0].get("message")) == ("<a>?", "1", "no index")
