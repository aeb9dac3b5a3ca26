import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from kvcompat.matrix.errors import InputError
from kvcompat.matrix.record.expectations import Expectations, UpstreamBug, read_expectations
from kvcompat.matrix.record.results import Result, Verdict, measurements, result_from_json
from kvcompat.matrix.record.source_bundle import SourceBundle
from kvcompat.matrix.record.support import Platform
from kvcompat.matrix.releases import Span
from kvcompat.matrix.runs.journal import Journal
from kvcompat.matrix.runs.verdicts import feature_states, judge
from kvcompat.matrix.states import State

UPSTREAM_BUG = UpstreamBug(
    "known", "read", (Span.parse("4.54..4.55"),), ("*::a[x-*",), re.compile("off by 6"), "the reason"
)
EXPECTATIONS = Expectations({"read": "", "write": ""}, (UPSTREAM_BUG,))
A, B = "t.py::a[x-1]", "t.py::b"


def states(outcomes, release="5.0.0", planned=None, filtered=False, uncollected=()):
    journal = Journal(Path(), planned=planned or {A: "read", B: "write"}, uncollected=list(uncollected))
    for test, (outcome, detail) in {B: ("passed", ""), **outcomes}.items():
        journal.finish(test, {"outcome": outcome, "detail": detail})
    verdicts = judge(journal, EXPECTATIONS, Version(release), filtered=filtered)
    return {name: state.value for name, state in feature_states(verdicts, EXPECTATIONS, filtered=filtered).items()}


@pytest.mark.parametrize(
    ("release", "outcome", "detail", "state"),
    [
        ("5.0.0", "passed", "", "pass"),
        ("5.0.0", "failed", "off by 6", "fail"),
        ("5.0.0", "skipped", "absent: no such class", "absent"),
        ("5.0.0", "skipped", "no compiler", "not run"),
        ("4.55.4", "failed", "logits are off by 6", "fault"),
        ("4.55.4", "failed", "ImportError", "fail"),
        ("4.55.4", "error", "off by 6", "fail"),
        ("4.55.4", "passed", "", "fail"),
        ("4.55.4", "crash", "off by 6", "crash"),
        ("4.55.4", "timeout", "", "timeout"),
    ],
)
def test_one_outcome(release, outcome, detail, state):
    assert states({A: (outcome, detail)}, release) == {"read": state, "write": "pass"}


STOCK, SHIMMED = "t.py::a[stock-1]", "t.py::a[shimmed-1]"
WRONG, RIGHT, ABSENT = ("failed", "off by 6"), ("passed", ""), ("skipped", "absent: no such thing")


@pytest.mark.parametrize(
    ("stock", "shimmed", "cell", "shown"),
    [
        (WRONG, RIGHT, "mended", "mended"),
        (WRONG, ABSENT, "absent", "absent"),
        (WRONG, WRONG, "fail", "fault"),
        (WRONG, ("skipped", "lacking: a compiler"), "not run", "fault"),
        (WRONG, None, "fault", "fault"),
        (RIGHT, RIGHT, "fail", None),
        (ABSENT, RIGHT, "pass", None),
        (("skipped", "lacking: a compiler"), RIGHT, "not run", None),
    ],
)
def test_fixed_needs_both_measurements(stock, shimmed, cell, shown):
    expectations = Expectations({"read": ""}, (replace(UPSTREAM_BUG, tests=("*[stock-*",)),))
    outcomes = {test: outcome for test, outcome in {STOCK: stock, SHIMMED: shimmed}.items() if outcome}
    journal = Journal(Path(), planned=dict.fromkeys(outcomes, "read"))
    for test, (outcome, detail) in outcomes.items():
        journal.finish(test, {"outcome": outcome, "detail": detail})
    verdicts = judge(journal, expectations, Version("4.54.1"), filtered=False)
    assert feature_states(verdicts, expectations, filtered=False) == {"read": cell}
    assert Result("main", verdicts=tuple(verdicts)).bugs.get("known") == shown


def test_only_what_a_machine_lacks_is_excused():
    def status(*details):
        journal = Journal(Path(), planned={f"t.py::{i}": "read" for i in range(len(details))} | {B: "write"})
        for test, detail in zip(
            journal.planned, [*details, details[0] if details == ("lacking: all",) else ""], strict=True
        ):
            journal.finish(test, {"outcome": "skipped" if detail else "passed", "detail": detail})
        verdicts = judge(journal, EXPECTATIONS, Version("5.0.0"), filtered=False)
        return Result("main", feature_states(verdicts, EXPECTATIONS, filtered=False), tuple(verdicts)).status

    assert [status("lacking: a GPU"), status("lacking: a GPU", "lazy"), status("lacking: all")] == [0, 3, 3]


def test_a_planned_test_without_an_outcome_is_no_evidence():
    assert states({A: ("passed", "")}, planned={A: "read", "t.py::c": "read"}) == {
        "read": "not run",
        "write": "not run",
    }


def test_a_bug_that_matches_no_test_fails_unless_the_run_is_filtered():
    assert states({}, "4.54.1", planned={B: "read"})["read"] == "fail"
    assert states({}, "4.54.1", planned={B: "read"}, filtered=True) == {"read": "pass"}


@pytest.mark.parametrize(("outcome", "state"), [("failed", "fail"), ("skipped", "not run"), ("crash", "crash")])
def test_a_module_that_was_not_collected_counts_against_every_feature(outcome, state):
    module = {"path": "u.py", "outcome": outcome, "detail": ""}
    assert states({A: ("passed", "")}, uncollected=[module]) == {"read": state, "write": state}


@pytest.mark.parametrize("feature", [None, "raed"])
def test_a_test_must_name_a_feature(feature):
    assert states({A: ("passed", "")}, planned={A: feature, B: "write"}) == {"read": "fail", "write": "fail"}


def test_a_journal_survives_a_line_cut_short_and_never_improves_an_outcome(tmp_path):
    journal = Journal(tmp_path / "journal")

    def line(test, outcome):
        return json.dumps({"event": "finish", "test": test, "outcome": outcome}) + "\n"

    text = line("a", "failed") + line("cut", "passed")[:20] + "\n" + line("a", "passed") + line("b", "passed")
    journal.path.write_text(text[:-9])
    assert journal.catch_up()
    assert list(journal.outcomes) == ["a"]
    journal.path.write_text(text)
    journal.catch_up()
    assert {test: event["outcome"] for test, event in journal.outcomes.items()} == {"a": "failed", "b": "passed"}


@pytest.mark.parametrize(
    ("feature", "symptom", "message"), [("raed", "x", "did you mean"), ("read", ".*", "any"), ("read", "(", "regular")]
)
def test_a_bug_must_be_specific(feature, symptom, message):
    fault = f'[[bugs]]\nname="n"\nfeature="{feature}"\nreleases="5.0"\ntests="*"\nsymptom="{symptom}"\nreason="r"'
    with pytest.raises(InputError, match=message):
        read_expectations({"suite/features.toml": 'read = ""', "suite/upstream_bugs.toml": fault})


PLATFORM = Platform("3.11", "2.6.0", "cpu", "none")


@pytest.mark.parametrize(
    ("found", "status"),
    [([], 3), (["pass", "mended", "absent", "fault"], 0), (["pass", "not run"], 3), (["not run", "timeout"], 1)],
)
def test_exit_status(found, status):
    assert Result("main", {state: State(state) for state in found}).status == status


def test_a_filtered_or_failed_run_never_feeds_the_matrix():
    passed = {"read": State.PASS}
    unusable = [
        Result("main", passed, platform=PLATFORM, filtered=True),
        Result("main", passed, platform=PLATFORM, error="broken"),
    ]
    assert measurements(unusable) == []
    assert measurements([Result("main", passed, platform=PLATFORM)])[0].results == {"main": passed}


def test_a_stored_result_opens_whole_or_not_at_all():
    verdicts = (Verdict(A, "read", State.UPSTREAM_BUG, "why"),)
    result = Result(Version("5.10.4"), {"read": State.UPSTREAM_BUG}, verdicts, PLATFORM, "code")
    whole = json.dumps(result.to_json())
    assert result_from_json(json.loads(whole)) == result
    for damaged in ("[]", whole.replace('"format": 1', '"format": 2'), whole.replace('"fault"', '"x"')):
        with pytest.raises((ValueError, KeyError, TypeError, AttributeError)):
            result_from_json(json.loads(damaged))


@pytest.mark.parametrize(
    ("feature", "found", "expected"),
    [
        ("snapkv", ["pass", "absent"], "pass"),
        ("snapkv", ["fault", "pass", "absent"], "fault"),
        ("snapkv", ["not run", "absent"], "not run"),
        ("snapkv", ["absent", "absent"], "absent"),
        ("static", ["pass", "absent"], "absent"),
    ],
)
def test_a_missing_model_does_not_make_a_row_of_the_hooks_absent(feature, found, expected):
    verdicts = [Verdict(f"test_{index}", feature, State(state)) for index, state in enumerate(found)]
    assert feature_states(verdicts, read_expectations(SourceBundle.take().files), filtered=True) == {
        feature: State(expected)
    }
