"""Which releases `range` runs, and what it infers."""

import statistics

import pytest
from cases import CASES, passes_on
from hypothesis import given
from hypothesis import strategies as st

from kvcompat.matrix.downstream.trials import Job
from kvcompat.matrix.record.config import bundled_matrix
from kvcompat.migrate.history import load_history
from kvcompat.migrate.range.ranging import Question, plan_search
from kvcompat.migrate.range.search import Outcome

CATALOG = bundled_matrix().catalog
MINORS = CATALOG.last_patches
PASS, NO_EVIDENCE = Outcome(True), Outcome(False, "environment", is_evidence=False)


def search(truth, releases=MINORS, **options):
    """Return the releases that were run, and every outcome that is reported."""
    plan, known = plan_search(Question(Job(()), releases, **options), CATALOG), {}
    while batch := plan.next_to_run(known):
        assert not set(batch) & set(known)
        known |= {index: truth[index] for index in batch}
    inferred = plan.inferred(known)
    return set(known), [known[inferred.get(index, index)] for index in range(len(releases))]


def truth_of(case):
    passing = load_history().timeline.members(passes_on(case))
    return [Outcome(release in passing) for release in MINORS]


@pytest.mark.parametrize("case", CASES)
def test_each_case_is_found_even_if_all_its_errors_were_alike(case):
    assert search(truth_of(case))[1] == truth_of(case)


def test_the_cases_need_at_most_two_thirds_of_the_minors():
    assert statistics.mean(len(search(truth_of(case))[0]) for case in CASES) <= len(MINORS) * 2 / 3


@given(st.lists(st.integers(0, len(MINORS) - 1), max_size=6), st.integers(0, 6))
def test_errors_that_never_come_back_are_all_found(cuts, passing):
    numbers = [sum(cut <= index for cut in cuts) for index in range(len(MINORS))]
    truth = [PASS if number == passing else Outcome(False, number) for number in numbers]
    assert search(truth)[1] == truth


outcomes = st.sampled_from([PASS, PASS, Outcome(False), NO_EVIDENCE])
any_truth = st.lists(outcomes, min_size=len(MINORS), max_size=len(MINORS))


@given(any_truth)
def test_whatever_is_written_was_run(truth):
    run, reported = search(truth, write=True)
    passing = [index for index, outcome in enumerate(reported) if outcome.passes]
    edges = {i + side for i in range(len(MINORS) - 1) for side in (0, 1) if reported[i] != reported[i + 1]}
    holes = {index for index in range(min(passing, default=0), max(passing, default=0)) if index not in passing}
    assert edges | holes <= run
    assert all(index in run for index, outcome in enumerate(reported) if outcome == NO_EVIDENCE)


@given(any_truth)
def test_exhaustive_infers_nothing(truth):
    assert search(truth, exhaustive=True) == (set(range(len(MINORS))), truth)


@pytest.mark.parametrize("index", range(len(MINORS)))
def test_a_lone_passing_release_is_found(index):
    truth = [Outcome(other == index) for other in range(len(MINORS))]
    assert search(truth)[1] == truth


def test_nothing_is_inferred_across_releases_that_were_left_out():
    releases = CATALOG.select(["5.6", "5.8", "5.10", "5.12", "main"])
    assert search([PASS] * 5, releases)[0] == {0, 1, 2, 3, 4}
