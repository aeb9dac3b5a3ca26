import sys
import types
import warnings

import pytest

import kvcompat
from kvcompat.matrix.record import requiring
from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.runs.evidence import current_evidence


@pytest.fixture
def require(project, monkeypatch):
    """Answer from the project's matrix.toml, for a release of the test's choice."""
    monkeypatch.setattr(requiring, "bundled_matrix", lambda: load_matrix(project.matrix))

    def on(release, feature):
        requiring._shipped.cache_clear()
        monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(__version__=release))
        try:
            return kvcompat.require(feature)
        finally:
            requiring._shipped.cache_clear()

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
        ("fault", "Fault chunks-need-a-cache: Chunked prefill raises"),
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
def test_a_stale_fault_or_absence_is_still_refused(project, require, state):
    project.measure(code="older", flash="pass")
    project.measure("5.0.0", code="older", flash=state)
    with pytest.raises(
        kvcompat.UnsupportedReleaseError, match=r"with it: 4\.57\.6, 5\.1\.0\. This was measured before"
    ):
        require("5.0.0", "flash")
    project.measure("5.0.0", torch="2.13.0", flash="pass")
    with pytest.raises(kvcompat.UnsupportedReleaseError):
        require("5.0.0", "flash")
    project.measure("5.0.0", flash="pass")
    assert require("5.0.0", "flash") is None


def test_only_the_edited_part_loses_its_passes(project, require):
    project.measure(code=current_evidence(load_matrix()).code.replace("legacy:", "legacy:0"), legacy="pass")
    assert require("5.0.0", "write") is None
    with pytest.warns(kvcompat.UntestedReleaseWarning, match="with this code of kvcompat"):
        require("5.0.0", "legacy")
