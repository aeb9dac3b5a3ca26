import json
import re

import capabilities
import pytest
from packaging.version import Version

from kvcompat.cli.render.terminal import inert
from kvcompat.matrix.record.config import bundled_path
from kvcompat.matrix.reports.model_names import guessed_type, named_type
from kvcompat.matrix.states import State

TYPES = ["gemma", "gemma2", "gemma3", "gemma3_text", "gpt2", "llama", "qwen2", "qwen2_5_vl", "qwen3", "qwen3_moe"]


def rows(text, feature):
    return [re.split(r"\s{2,}", line.strip())[1:] for line in text.splitlines() if line.startswith(f"{feature} ")]


@pytest.mark.usefixtures("_only_listed_releases")
def test_equal_neighbours_are_joined(project):
    project.measure()
    project.measure("5.0.0", write="fail")
    assert project("report", "--format", "markdown").out == (
        "**Python 3.11, torch 2.6.0, cpu.** Releases run: 4. Earlier patches not run: 1.\n\n"
        "| feature | 4.56.2..4.57.6 | 5.0.0 | 5.1.0 |\n| --- | --- | --- | --- |\n"
        "| read | pass | pass | pass |\n| write | pass | fail | pass |\n\n"
        "Extra `transformers`: `transformers>=4.56.2,!=4.57.0,!=4.57.1,!=5.0.*,<5.2` "
        "(releases measured: 3; patches excluded until they have run (--all-patches): 1)\n"
    )
    assert rows(project("report", "--format=table").out, "write") == [["pass", "fail", "pass"]]


def test_a_minor_that_was_not_run_is_not_hidden_in_a_range(project):
    project.measure("4.56.2 5.1.0")
    output = project("report", "--format=table")
    assert rows(output.out, "read") == [["pass", "not run", "pass"]]
    assert "No pin" in output.out


def test_stale_support_says_so_in_every_format(project):
    project.measure(code="older")
    assert "STALE" in project("report").out
    assert "STALE" in project("report", "--format", "MARKDOWN").out
    assert json.loads(project("report", "--json").out)["measured"][0]["stale"] is True


def test_json_has_each_result(project):
    project.measure("5.0.0", write="timeout")
    cells = json.loads(project("report", "--json").out)["measured"][0]["releases"]
    assert cells == {"5.0.0": {"read": "pass", "write": "timeout"}}


def test_stock_stands_beside_shimmed(project):
    name = "reset-keeps-the-length"
    project.measure(reset="pass")
    project.measure("4.56.2 4.57.6", reset="mended", bugs={name: State.FIXED})
    project.measure("5.0.0", reset="fault", bugs={name: State.UPSTREAM_BUG})
    assert f'{name} = {{ mended = ["4.56.2..4.57.6"], fault = ["5.0.0"] }}' in project.matrix.read_text()
    lines = [
        line.partition(name)[0] for line in project("report", "--format", "markdown").out.splitlines() if name in line
    ]
    assert lines == [
        "| reset | 4.56.2..4.57.6 | upstream bug | fixed | ",
        "| reset | 5.0.0 | upstream bug | upstream bug | ",
    ]
    assert ["4.56.2..4.57.6", "upstream bug", "fixed"] in [
        row[:3] for row in rows(project("report", "--format=table").out, "reset")
    ]
    project.measure("4.56.2 4.57.6 5.0.0", reset="pass")
    assert name not in project.matrix.read_text()


def test_nothing_measured(project):
    assert "kvcompat run --write" in project("report").out


def test_many_columns_stay_within_100_characters(project):
    versions = [str(Version(f"5.{minor}.0")) for minor in range(30)]
    project.edit('"5.0.0", "5.1.0"', str(versions)[1:-1])
    project.measure(" ".join(["4.56.2", "4.57.6", *versions[::2]]))
    project.measure(" ".join(versions[1::2]), read="fail")
    tables = project("report", "--format=table").out.partition("extra `")[0]
    assert max(map(len, tables.splitlines())) <= 100
    assert [cell for row in rows(tables, "read") for cell in row] == ["pass", "fail"] * 15


def test_text_from_the_file_stays_text(project):
    project.measure(torch="[red]<b>|*x*\x1b[2J\n::error::x")
    terminal, markdown = project("report").out, project("report", "--format", "markdown").out
    assert "[red]<b>|*x*\\x1b[2J\n:\\:error::x" in terminal
    assert r"\[red\]\<b\>\|\*x\*\\x1b\[2J ::error::x" in markdown
    assert inert("a ##[error] b::c\r\n") == "a #\\#[error] b::c\n"


def test_what_changed_between_two_releases(project):
    project.measure("4.56.2")
    project.measure("5.0.0", write="fault")
    assert project("report", "--diff", "4.56", "5.0").out.splitlines()[1:] == ["  write: pass -> upstream bug"]
    assert "Run: kvcompat run 4.56.2 5.1.0 --write" in project("report", "--diff", "4.56", "5.1").err


def test_the_summary_joins_features_that_are_right_on_the_same_releases(project):
    project.measure(copy="mended")
    project.measure("4.57.6", copy="pass", write="fault")
    assert project("report", "--format", "summary").out.splitlines()[-2:] == [
        "| 4.56.2..5.1.0 | read, **copy** |",
        "| 4.56.2, 5.0.0..5.1.0 | write |",
    ]


def test_the_summary_does_not_deny_a_feature_that_was_not_run_where_it_exists(project):
    project.measure(copy="not run", write="fault")
    project.measure("4.56.2", copy="absent", write="fault")
    assert project("report", "--format", "summary").out.splitlines()[-2:] == [
        "| no release | write |",
        "| not run | copy |",
    ]


def test_the_readme_shows_the_recorded_matrix():
    assert capabilities.table() in bundled_path().with_name("README.md").read_text(), "run: nox -s readme"


def test_the_default_has_the_pins_and_then_only_the_gaps(project):
    project.measure()
    project.measure("5.0.0", write="fault")
    project.measure("5.1.0", torch="2.7.0", write="fail")
    lines = project("report").out.splitlines()
    assert lines[0].startswith("Extra `transformers`: transformers>=4.56.2")
    assert [line for line in lines if line.startswith("  ")] == ["  write  fail on 5.1.0; upstream bug on 5.0.0"]


def test_the_shipped_report_fits_a_screen(project):
    assert len(project("report", "--matrix", str(bundled_path())).out.splitlines()) <= 60


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("Gemma 3", "gemma3"),
        ("GPT-2", "gpt2"),
        ("Qwen2.5-VL", "qwen2_5_vl"),
        ("Qwen3MoeForCausalLM", "qwen3_moe"),
        ("google/gemma-2b-it", "gemma"),
        ("google/gemma-2-9b", "gemma2"),
        ("Llama 3.1 8B", "llama"),
    ],
)
def test_a_model_is_found_as_people_write_it(name, meant):
    assert (named_type(name, TYPES) or guessed_type(name, TYPES)) == meant


def test_a_models_report_starts_with_its_pin_and_a_near_miss_gets_suggestions(project):
    shipped = "--matrix", str(bundled_path())
    lines = project("report", "--model", "Gemma 3", *shipped).out.splitlines()
    assert lines[0].startswith("Pin: transformers>=")
    assert "  5.0.0 to 5.4.0: wrong logits in a call that follows generate_batch." in lines
    assert "gemma3_text" in lines[1]
    as_a_class = project("report", "--model", "Gemma3ForCausalLM", "--json", *shipped)
    assert list(json.loads(as_a_class.out)["pins"]) == ["gemma3_text"]
    guessed = project("report", "--model", "meta-llama/Llama-3.2-1B", *shipped).out.splitlines()
    assert ("This is a guess" in guessed[1], "may need a newer release" in guessed[2]) == (True, True)
    missed = project("report", "--model", "mistrl", *shipped)
    assert (missed.status, "did you mean `mistral`" in missed.err) == (2, True)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("zamba", "zamba could not be checked on any of these releases"),
        ("zamba", "could not be checked: it cannot be built: RuntimeError"),
        ("mamba", "Wherever mamba could be checked, it has a bug"),
        ("bloom", "4.44.0 to 4.44.2: AttributeError in a static cache. This happens through the shims."),
        # FlashAttention-2 gave wrong logits up to 5.23, and is then no longer offered.
        ("gemma3", "5.24.0 to 5.27.1: no bug found, but some checks gave no result"),
    ],
)
def test_a_models_report_tells_a_bug_from_a_gap_and_hides_neither(project, model, wanted):
    assert wanted in project("report", "--model", model, "--matrix", str(bundled_path())).out
