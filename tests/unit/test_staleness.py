"""What a block that is stale in part still counts for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.record.expectations import Expectations
from kvcompat.matrix.record.parts import SuitePart
from kvcompat.matrix.record.staleness import Suite
from kvcompat.matrix.record.support import Measurement, Platform
from kvcompat.matrix.runs.current_suite import current_suite
from kvcompat.matrix.runs.recorded import recorded_result
from kvcompat.matrix.states import State

PLATFORM, RELEASE = Platform("3.11", "2.6.0", "cpu", "none"), Version("5.0.0")
PARTS = {"a": ("one", "two"), "ab": ("three",), "c": ("four",)}
FEATURES = [feature for features in PARTS.values() for feature in features]
SUITE = Suite(
    "a:0 ab:1 c:2",
    Expectations(dict.fromkeys(FEATURES, ""), (), parts=tuple(SuitePart(n, n, own) for n, own in PARTS.items())),
)

keys = st.dictionaries(st.sampled_from([*PARTS, "gone"]), st.integers(0, 2))
rows = st.dictionaries(st.sampled_from([*FEATURES, "removed"]), st.sampled_from(State), min_size=1)

pytestmark = pytest.mark.usefixtures("_only_listed_releases")


def block(keys, row):
    return Measurement(PLATFORM, " ".join(["new:0", *(f"{name}:{key}" for name, key in keys.items())]), {RELEASE: row})


def unchanged(keys):
    return [name for key, name in enumerate(PARTS) if keys.get(name) == key]


@given(keys, rows)
def test_a_result_is_current_only_under_its_own_parts_key_and_none_is_lost(keys, row):
    blocks = SUITE.split_by_age([block(keys, row)])
    current = {name for found in blocks if found.code == SUITE.code for name in found.features}
    assert current == row.keys() & {feature for name in unchanged(keys) for feature in PARTS[name]}
    assert {name: state for found in blocks for name, state in found.results[RELEASE].items()} == row


@given(keys, rows)
def test_only_whole_current_parts_without_a_surprise_are_taken_over(keys, row):
    settled = ("pass", "mended", "absent", "fault")
    parts = [PARTS[name] for name in unchanged(keys) if all(row.get(feature) in settled for feature in PARTS[name])]
    result = recorded_result([block(keys, row)], SUITE, PLATFORM, RELEASE)
    assert result.features == {feature: row[feature] for features in parts for feature in features}


@pytest.mark.parametrize(
    ("platform", "release"), [(Platform("3.10", "2.6.0", "cpu", "none"), RELEASE), (PLATFORM, "main")]
)
def test_nothing_is_taken_over_from_another_platform_or_for_main(platform, release):
    measured = [Measurement(PLATFORM, SUITE.code, {release: dict.fromkeys(FEATURES, State.PASS)})]
    assert recorded_result(measured, SUITE, platform, release).features == {}


def code_before_an_edit_to(part):
    return current_suite(load_matrix()).code.replace(f"{part}:", f"{part}:0")


def test_a_pin_rests_on_its_own_parts_and_the_check_on_all(project):
    project.measure(code=code_before_an_edit_to("legacy"), legacy="pass")
    assert project("pin", "--write").out.startswith("transformers: transformers>=4.56.2,!=4.57.0,!=4.57.1,<5.2\n")
    checked = project("pin", "--check")
    assert (checked.status, "the results for legacy on 4 of the releases are stale" in checked.err) == (1, True)
    assert checked.err.endswith("Run: kvcompat run 4.56.2..5.1.0 --write --stale\n")
    assert "(STALE in legacy: measured with other code)" in project("report").out
    project.measure(torch="2.13.0", legacy="pass")
    assert project("pin", "--check").status == 0


def test_a_pin_never_rests_on_a_stale_part(project):
    project.measure(code=code_before_an_edit_to("view"), legacy="pass")
    output = project("pin")
    assert (output.status, output.out, "are stale" in output.err) == (1, "", True)
