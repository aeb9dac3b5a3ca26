import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kvcompat.matrix.record.pins import derive_pin
from kvcompat.matrix.record.support import Measurement, Platform
from kvcompat.matrix.releases import Catalog
from kvcompat.matrix.states import State

MINORS = ["4.55", "4.56", "4.57", "5.0", "5.1", "5.2", "5.10"]
patches = st.lists(st.sampled_from(["pass", "mended", "fault", "fail", "untested", "yanked"]), max_size=3)


@given(st.fixed_dictionaries(dict.fromkeys(MINORS, patches)))
def test_a_pin_allows_exactly_the_accepted_releases(history):
    kinds = {Version(f"{minor}.{patch}"): kind for minor in MINORS for patch, kind in enumerate(history[minor])}
    listed = [version for version, kind in kinds.items() if kind != "yanked"]
    last = {version.release[:2]: version for version in listed}
    for version in last.values():
        kinds[version] = kinds[version].replace("untested", "pass")
    good = {version for version, kind in kinds.items() if kind in ("pass", "mended")}
    assume(good)
    cells = {version: {"read": State(kinds[version])} for version in listed if kinds[version] != "untested"}
    measurement = Measurement(Platform("3.11", "2.6", "cpu", "none"), "code", {**cells, "main": {"read": State.FAIL}})
    catalog = Catalog(tuple(listed), frozenset(kinds) - frozenset(listed))

    pin = derive_pin("extra", ["read"], catalog, catalog, [measurement], "code")

    unlisted = [f"{minor}.0" for minor in (*MINORS, "4.54", "5.3", "5.11", "6.0") if not history.get(minor)]
    assert set(SpecifierSet(pin.specifier).filter([*kinds, *map(Version, unlisted)])) == good == set(pin.measured)


# 4.57.1 is listed and has not run. The next four are published, and matrix.toml leaves them out.
FROM_4_56 = ">=4.56.2,!=4.57.0,!=4.57.1,!=4.57.2,!=4.57.3,!=4.57.4,!=4.57.5"


def specifier(project):
    output = project("pin", "--json")
    assert output.status == 0, output.err
    return json.loads(output.out)["pins"][0]["specifier"]


def test_floor_holes_and_ceiling(project):
    project.measure()
    assert specifier(project) == f"{FROM_4_56},<5.2"
    project.measure("5.0.0", write="fault")
    project.measure("4.57.1", read="crash")
    assert specifier(project) == f"{FROM_4_56},!=5.0.*,<5.2"
    project.measure("4.56.2 5.1.0", read="absent")
    assert specifier(project) == ">=4.57.6,<4.58"


def test_other_features_and_main_narrow_nothing(project):
    project.measure(beam="fail")
    project.measure("main", read="fail", commit="abc")
    assert specifier(project) == f"{FROM_4_56},<5.2"


def test_a_failure_on_any_platform_excludes_the_release(project):
    project.measure()
    project.measure("5.1.0", torch="2.13.0", write="fail")
    assert specifier(project) == f"{FROM_4_56},<5.1"


def refusal(project):
    before = project.files()
    output = project("pin", "--write")
    assert (output.status, project.files()) == (1, before)
    assert project("pin", "--check").status == 1
    return output.err


def test_a_failure_that_went_stale_is_not_forgotten(project):
    project.measure()
    project.measure("5.0.0", torch="2.13.0", code="older", write="fail")
    assert "torch 2.13.0, cpu. On that platform run: kvcompat run 5.0.0 --write" in refusal(project)
    project.measure("5.0.0", torch="2.13.0")
    assert specifier(project) == f"{FROM_4_56},<5.2"


def test_a_missing_result_names_the_command(project):
    project.measure("4.56.2")
    assert "are missing. Run: kvcompat run 4.57.6..5.1.0 --write" in refusal(project)


@pytest.mark.parametrize("state", ["not run", "environment error"])
def test_a_result_without_evidence_refuses_the_pin(project, state):
    project.measure()
    project.measure("5.0.0", write=state)
    assert "kvcompat run 5.0.0 --write" in refusal(project)


def test_a_result_from_other_code_is_stale(project):
    project.measure(code="older")
    assert "are stale" in refusal(project)
    project.measure("4.57.1", code="older", read="fail")
    project.measure()
    assert "kvcompat run 4.57.1 --write" in refusal(project)


def test_a_result_is_stale_once_the_packages_change(project):
    project.measure()
    project.edit("[extras]", '[[packages]]\nreleases = "5.0"\ninstall = "six"\n[extras]')
    assert "are stale" in refusal(project)


def test_no_accepted_release(project):
    project.measure(read="fail")
    assert "no release has every feature" in refusal(project)


def test_a_misspelt_feature_is_bad_input(project):
    project.edit('"write"', '"wrote"')
    output = project("pin")
    assert (output.status, "did you mean `write`?" in output.err) == (2, True)
