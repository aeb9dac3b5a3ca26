"""A model's logits across releases: which pairs are compared, what changed, and which releases are a regression."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from kvcompat.cli.render.models import new_changes
from kvcompat.differential.sizes import LONG, PADDED, PLAIN
from kvcompat.matrix.record.model_history import Change, changes_of, histories, judge
from kvcompat.matrix.record.models import Agreement, Comparison, ModelTable, Origin, uniform_row
from kvcompat.matrix.record.models_file import from_json, to_json
from kvcompat.matrix.record.source_bundle import models_code
from kvcompat.matrix.record.support import Platform
from kvcompat.matrix.states import State

CPU = Platform("3.11", "2.6.0", "cpu", "reference")
SIGNS = {State.PASS: ".", State.UPSTREAM_BUG: "X", State.NOT_RUN: "?"}


def release(index):
    return Version(f"5.{index}.0")


def measured(letters, first=0, code=None):
    """A letter is what a release computes. In another case it draws other weights, and with - it does not run."""
    table = ModelTable()
    for index, letter in enumerate(letters, first):
        fingerprint = () if letter == "-" else (1.0, float(ord(letter)))
        origin = Origin(release(index), CPU, code or models_code())
        table.add("m", origin, uniform_row(State.NOT_RUN, "not judged"), {"": fingerprint})
    return table


def compared(letters, agreement=None, into_gaps=None):
    table = measured(letters)
    while wanted := [pair for one in histories(table, "m") for pair in one.pairs if pair not in one.comparisons]:
        for pair in wanted:
            is_same = letters[pair.before.minor].lower() == letters[pair.after.minor].lower()
            found = agreement or (Agreement.SAME if is_same else Agreement.DIFFERENT)
            if into_gaps and letters[pair.after.minor] == "-":
                found = into_gaps
            table.comparisons.setdefault("m", {})[pair] = Comparison(found, "layers.0", "off", "code")
    judge(table, table)
    return table


def signs(table):
    return "".join(SIGNS[row["other-releases"].stock] for row in table.by_release("m").values())


def steps(table, chosen=None):
    return [(change.before.minor, change.after.minor) for change in changes_of(table, "m", chosen)]


@pytest.mark.parametrize(
    ("letters", "expected", "changes"),
    [
        ("a", "?", []),
        ("aaAA", "....", []),
        ("aabb", "....", [(1, 2)]),
        ("abba", ".XX.", [(0, 1), (2, 3)]),
        ("abcA", ".XX.", [(0, 1), (1, 2), (2, 3)]),
        ("abab", ".XX.", [(0, 1), (1, 2), (2, 3)]),
        ("a-a", ".X.", [(0, 1)]),
        ("--a", "???", []),
        ("--", "??", []),
        ("-a-", "???", [(1, 2)]),
        ("a-b", ".?.", [(0, 1), (0, 2)]),
    ],
)
def test_a_stretch_between_agreeing_releases_is_a_regression(letters, expected, changes):
    table = compared(letters)
    assert (signs(table), steps(table)) == (expected, changes)


def test_the_release_after_one_that_does_not_run_passes_only_if_it_was_compared():
    assert signs(compared("a-b", Agreement.UNKNOWN)) == ".??"


@pytest.mark.parametrize("into_gaps", list(Agreement))
@pytest.mark.parametrize("letters", ["a-bA", "a-b-a", "ab-B-A", "a-b-c-A"])
def test_releases_that_do_not_run_hide_no_regression(letters, into_gaps):
    found = signs(compared(letters, into_gaps=into_gaps))
    running = "".join(sign for sign, letter in zip(found, letters, strict=True) if letter != "-")
    assert running == "." + "X" * (len(running) - 2) + "."


@given(st.text("abc", min_size=2, max_size=9))
def test_exactly_the_enclosed_releases_are_regressions(letters):
    def is_enclosed(index):
        return bool(set(letters[:index]) & set(letters[index + 1 :]) - {letters[index]})

    table = compared(letters)
    assert signs(table) == "".join(".X"[is_enclosed(index)] for index in range(len(letters)))
    assert steps(table) == [(i, i + 1) for i, (old, new) in enumerate(itertools.pairwise(letters)) if old != new]
    assert from_json(json.loads(json.dumps(to_json(table))), "file") == table


@pytest.mark.parametrize(
    ("short", "padded", "expected"),
    [("aba", "abb", ".X."), ("abb", "aba", ".X."), ("abc", "abb", "..."), ("abc", "-b-", "...")],
)
def test_a_lasting_change_on_one_input_hides_no_regression_on_another(short, padded, expected):
    letters, table = {PLAIN: short, PADDED: padded, LONG: short}, ModelTable()
    for index, own in enumerate(zip(*letters.values(), strict=True)):
        fingerprint = tuple(float(x) for letter in own for x in ((0, 0, 0) if letter == "-" else (1, 1, ord(letter))))
        table.add("m", Origin(release(index), CPU, models_code()), uniform_row(State.NOT_RUN, ""), {"": fingerprint})
    while wanted := [pair for one in histories(table, "m") for pair in one.pairs if pair not in one.comparisons]:
        for pair in wanted:
            same = tuple(name for name, own in letters.items() if own[pair.before.minor] == own[pair.after.minor])
            table.comparisons.setdefault("m", {})[pair] = Comparison(Agreement.DIFFERENT, "", "off", "code", same)
    judge(table, table)
    assert (signs(table), steps(table)) == (expected, [(0, 1), (1, 2)])
    assert from_json(json.loads(json.dumps(to_json(table))), "file") == table


def test_fingerprints_alone_give_neither_a_pass_nor_a_bug():
    table = compared("aba", Agreement.UNKNOWN)
    assert (signs(table), steps(table)) == (".??", [])


def test_a_release_that_loads_wrongly_is_found_though_the_next_reads_its_checkpoint_alike():
    table = compared("aba")
    last = next(pair for pair in table.comparisons["m"] if pair.after == release(2))
    table.comparisons["m"][last] = Comparison(Agreement.SAME, "", "", "code")
    judge(table, table)
    assert signs(table) == ".X."


def test_a_run_lists_the_changes_between_its_releases_only_if_they_disagree():
    table = compared("abacd")
    assert steps(table, [release(0), release(2)]) == [(1, 2)]
    assert steps(compared("abaa"), [release(0), release(3)]) == []
    assert steps(table, [release(2), release(4)]) == [(1, 2), (2, 3), (3, 4)]
    assert steps(compared("a-bb"), [release(0), release(3)]) == [(0, 1), (0, 2)]


@pytest.mark.parametrize(("letter", "code", "kept"), [("b", None, 2), ("c", None, 0), ("b", "other", 0)])
def test_a_comparison_lasts_while_its_releases_compute_the_same(letter, code, kept):
    table = compared("aba")
    table.update(measured(letter, first=1, code=code))
    assert len(table.comparisons["m"]) == kept


def test_a_script_stays_text_in_a_pull_request():
    change = Change("m", "", release(0), "main", "layers.0", "off by 1")
    text = new_changes([change], {change: "print('```')\n<b>"}, as_markdown=True)
    assert text.endswith("\n\n    print('```')\n    <b>")
    assert "m, 5.0.0 to main: off by 1, first in layers.0" in text
