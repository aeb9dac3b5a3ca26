import sys
import types
import warnings

import pytest

import kvcompat
from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.runs.current_suite import current_suite


@pytest.fixture
def require(supported, monkeypatch):
    """Answer from the project's matrix.toml, for a release of the test's choice."""

    def on(release, feature):
        supported()
        monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(__version__=release))
        return kvcompat.require(feature)

    return on


@pytest.mark.parametrize("state", ["pass", "mended"])
def test_an_accepted_release_is_silent(project, require, state):
    project.measure(write=state)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (require("5.0.0", " Write "), caught) == (None, [])


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("fault", "upstream bug chunks-need-a-cache: Chunked prefill raises"),
        ("absent", "does not have it"),
        ("crash", "crash"),
    ],
)
def test_a_failure_names_its_cause_and_the_nearest_good_releases(project, require, state, cause):
    project.measure(**{"chunked-prefill": "pass"})
    project.measure("5.0.0", torch="2.13.0", **{"chunked-prefill": state})
    with pytest.raises(
        kvcompat.UnsupportedReleaseError, match=r"Nearest releases with it: 4\.57\.6, 5\.1\.0\."
    ) as error:
        require("5.0.0", "chunked-prefill")
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("release", "message"),
    [("4.57.1", "on 4.57.6 the result is: pass"), ("5.2.0.dev0", "5.2.0.dev0"), ("5.0.0", "5.0.0"), ("odd", "odd")],
)
def test_an_untested_release_warns_at_the_caller(project, require, release, message):
    project.measure()
    project.measure("5.0.0", write="not run")
    with pytest.warns(kvcompat.UntestedReleaseWarning, match=message) as caught:
        require(release, "write")
    assert caught[0].filename == __file__


def test_stale_support_is_no_answer(project, require):
    project.measure(code="older")
    with pytest.warns(kvcompat.UntestedReleaseWarning):
        require("5.0.0", "write")


def test_a_misspelt_feature(require):
    with pytest.raises(ValueError, match="did you mean `quantized`"):
        require("5.0.0", "quantised")


@pytest.mark.parametrize("state", ["fault", "absent"])
def test_a_stale_bug_or_absence_is_still_refused(project, require, state):
    project.measure(code="older", flash="pass")
    project.measure("5.0.0", code="older", flash=state)
    with pytest.raises(kvcompat.UnsupportedReleaseError, match=r"measured before .* with it: 4\.57\.6, 5\.1\.0\."):
        require("5.0.0", "flash")
    project.measure("5.0.0", torch="2.13.0", flash="pass")
    with pytest.raises(kvcompat.UnsupportedReleaseError):
        require("5.0.0", "flash")
    project.measure("5.0.0", flash="pass")
    assert require("5.0.0", "flash") is None


def test_only_the_edited_part_loses_its_passes(project, require):
    project.measure(code=current_suite(load_matrix()).code.replace("legacy:", "legacy:0"), legacy="pass")
    assert require("5.0.0", "write") is None
    with pytest.warns(kvcompat.UntestedReleaseWarning, match="with this code of kvcompat"):
        require("5.0.0", "legacy")


def test_both_names_of_padding_are_accepted(project, require):
    project.measure(**{"left-padding": "fail"})
    for name in ("padding", "left-padding"):
        with pytest.raises(kvcompat.UnsupportedReleaseError, match="`left-padding` does not work"):
            require("5.0.0", name)


@pytest.mark.usefixtures("_only_listed_releases", "supported")
def test_pin_keeps_the_answers_current(project, monkeypatch):
    project.measure()
    assert [project("pin", flag).status for flag in ("--write", "--check")] == [0, 0]
    project.measure("5.0.0", copy="fail")  # No pin depends on this feature.
    outdated = project("pin", "--check")
    assert (outdated.status, "supported.json does not follow" in outdated.err) == (1, True)
    assert [project("pin", flag).status for flag in ("--write", "--check")] == [0, 0]
    monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(__version__="5.0.0"))
    with pytest.raises(kvcompat.UnsupportedReleaseError, match="ended in: fail"):
        kvcompat.require("copy")
