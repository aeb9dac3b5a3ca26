import codecs
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from kvcompat.matrix.record.config import load_matrix, parse_matrix
from kvcompat.matrix.record.recording import MARKER
from kvcompat.matrix.record.support import Measurement, Platform, format_measurement
from kvcompat.matrix.states import State


def with_packages(releases, install):
    return f"[[packages]]\nreleases = {releases}\ninstall = {install}\n[extras]"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[releases]", "[releases", "not valid TOML"),
        ("format =", "format\u00a0=", "NO-BREAK SPACE"),
        ("format = 1", "", "`format` is missing"),
        ("format = 1", "format = 2\nnovelty = 1", "upgrade kvcompat"),
        ("format = 1", "format = true", "whole number"),
        ("yanked", "yankd", "`releases.yankd` is an unknown key; did you mean `yanked`?"),
        ("[extras]", "[extra]", "did you mean `extras`?"),
        ("yanked =", 'Versions = ["5.0.0"]\nyanked =', "given twice"),
        ('"5.1.0"', "5.10", 'the number 5.10; write "5.10" in quotes'),
        ('"5.1.0"', "5.1.0", 'write the version in quotes: "5.1.0"'),
        ('"5.1.0"', '"5.1"', "not an exact release"),
        ('"5.1.0"', '"5.1.0rc1"', "prerelease"),
        ('"5.1.0"', '"5.0.0"', "lists 5.0.0 twice"),
        ('"5.1.0"', "[]", "not a list"),
        ("yanked =", 'boundary = ["4.99"]\nyanked =', "4.99 is not in matrix.toml"),
        ("[extras]", with_packages("5.10", '"six"'), "the number 5.10"),
        ("[extras]", with_packages('"5.1..5.0"', '"six"'), "backwards"),
        ("[extras]", with_packages('"5.0"', '"--index-url=x"'), "not a requirement"),
        ("[extras]", with_packages('"5.0"', '"Transformers<5"'), "under test"),
        ("[extras]", with_packages('"5.0"', '"flash_attn"'), "--torch-from"),
        ("[extras]", with_packages('"5.0"', '"mine @ file:///a/folder"'), "could change unnoticed"),
        ("[extras]", "[packages]\n[extras]", "must be written [[packages]]"),
        ('["read", "write"]', "[]", "at least one feature"),
        pytest.param('["4.57.0"]', "[" * 5000 + "]" * 5000, "limit of 32 levels", id="very deep"),
        pytest.param('["4.57.0"]', "[" * 40 + "]" * 40, "limit of 32 levels", id="deep"),
        pytest.param("yanked", "a." * 100_000 + "a", "limit of 32 levels", id="long key"),
        pytest.param("# Ours", "#" * 1_000_001, "limit of 1,000,000 bytes", id="large"),
    ],
)
def test_a_bad_file_gets_one_message_and_is_left_alone(project, old, new, message):
    project.edit(old, new)
    before = project.files()
    for command in (["report"], ["pin", "--write"], ["run", "5.0", "--write"]):
        output = project(*command)
        assert (output.status, output.out, output.err.count("\n")) == (2, "", 1)
        assert "matrix.toml" in output.err
        assert message in output.err
    assert project.files() == before


def test_a_file_that_is_missing_or_not_text(project):
    assert "No such file" in project("report", "--matrix", "nowhere.toml").err
    assert "not a regular file" in project("report", "--matrix", ".").err
    project.matrix.write_bytes(b"format = 1\n# caf\xe9\n")
    assert "line 2 is not valid UTF-8" in project("report").err


def test_a_result_cannot_have_two_states(project):
    project.measure()
    project.edit("read = { pass", 'read = { fail = ["5.0.0"], pass')
    assert "gives 5.0.0 two states" in project("pin").err


SAVED_FORMS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "case": lambda text: text.upper().encode(),
    "spacing": lambda text: text.replace('["', '[ " ').replace("\n", " \t\n  ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_alike_and_keeps_its_form(project, form):
    clean = load_matrix()
    saved = SAVED_FORMS[form](project.matrix.read_text())
    project.matrix.write_bytes(saved)
    assert load_matrix() == clean
    project.measure()
    project.measure("5.0.0", read="fail")
    written = project.matrix.read_bytes()
    assert written.startswith(saved)
    assert replace(load_matrix(), measured=()) == clean
    assert form != "crlf" or written.count(b"\n") == written.count(b"\r\n")


def test_recording_writes_ranges_below_what_people_wrote(project):
    head = project.matrix.read_text()
    project.measure(code="abc")
    project.measure("5.0.0", code="abc", write="not run")
    assert project.matrix.read_text() == (
        f'{head}\n{MARKER}\n\n[[measured]]\npython = "3.11"\ntorch = "2.6.0"\ndevice = "cpu"\nkernel = "none"\n'
        'code = "abc"\nreleases = [\n    "4.56.2", "4.57.6", "5.0.0", "5.1.0",\n]\n\n[measured.features]\n'
        'read = { pass = ["4.56.2..5.1.0"] }\nwrite = { pass = ["4.56.2..4.57.6", "5.1.0"], "not run" = ["5.0.0"] }\n'
    )


def test_what_people_add_at_the_end_survives(project):
    project.measure()
    added = '# Needed on 5.0.\n[[packages]]\nreleases = "5.0"\ninstall = ["six"]  # why\n'
    project.matrix.write_text(project.matrix.read_text() + added)
    project.measure()
    assert added in project.matrix.read_text().partition(MARKER)[0]
    assert load_matrix().packages_for(Version("5.0.0")) == ["six"]
    assert load_matrix().packages_for(Version("5.1.0")) == []


def test_platforms_stay_apart_and_new_code_replaces_old_release_by_release(project):
    project.measure(code="old")
    project.measure("5.0.0", code="old", torch="2.13.0")
    project.measure("5.0.0 5.1.0", code="new")
    blocks = [(block.platform.torch, block.code, len(block.releases)) for block in load_matrix().measured]
    assert blocks == [("2.6.0", "old", 2), ("2.13.0", "old", 1), ("2.6.0", "new", 2)]


def test_main_keeps_the_commit_that_it_was_measured_at(project):
    project.measure("main", commit="first")
    project.measure("5.0.0")
    assert [block.main_commit for block in load_matrix().measured] == ["first"]
    project.measure("main", commit="second")
    assert [block.main_commit for block in load_matrix().measured] == ["second"]


def test_the_file_is_found_from_a_subfolder_but_not_across_a_repository(project, monkeypatch):
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    assert load_matrix().path == project.matrix
    Path(".git").mkdir()
    assert load_matrix().is_bundled
    assert project("run", "5.0", "--write").status == project("pin", "--write").status == 2


releases = st.sampled_from([*map(Version, ["4.57.1", "4.57.6", "5.1.0", "5.2.0", "5.10.4"]), "main"])
rows = st.fixed_dictionaries({"read": st.sampled_from(State), "left-padding": st.sampled_from(State)})


@given(st.dictionaries(releases, rows, min_size=1), st.text(st.characters(codec="utf-8")).map(str.strip))
def test_any_measurement_reads_back_whole(cells, device):
    measurement = Measurement(Platform("3.11", "2.13.0+cpu", device, "none"), "code", cells, "commit")
    text = "\n".join(['format = 1\nreleases.versions = ["5.1.0"]', *format_measurement(measurement)])
    assert parse_matrix(text, Path("matrix.toml")).measured == (measurement,)
