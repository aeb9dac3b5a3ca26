"""The history's data and the guide. tests/migration holds them against real releases."""

import json
import re
import textwrap

import pytest
from advice_forms import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kvcompat.matrix.record.config import PACKAGE_FOLDER, bundled_matrix
from kvcompat.matrix.record.source_bundle import SourceBundle
from kvcompat.migrate.changes.entries import LEGACY, load_changes
from kvcompat.migrate.generators.guide import guide_text
from kvcompat.migrate.generators.lost_members import lost_members_text
from kvcompat.migrate.history.api import History, load_history, union
from kvcompat.migrate.history.extraction.writing import history_text

TIMELINE = load_history().timeline
SUITE = "".join(text for name, text in SourceBundle.take().files.items() if name.startswith("suite/test_"))


@pytest.mark.parametrize("change", load_changes().values(), ids=load_changes())
def test_a_change_has_its_proof_and_runs_all_that_it_advises(change):
    assert f"def {change.proof}(" in SUITE or not (change.proof or change.silent)
    run = "".join(example.after for example in EXAMPLES.values() if example.change is change)
    keywords = EXAMPLES["keyword-past-key-value.given-to-a-layer"].after * change.name.startswith("keyword-")
    assert [code for code in re.findall(r"`([^`]+)`", change.fix) if code not in run + keywords] == []
    assert change.legacy in LEGACY
    assert change.works != TIMELINE.all
    assert change.works or change.name == "layer-pair"  # That change is older than the history.
    assert not change.works & change.silent


def test_each_repair_of_legacy_mode_names_a_change_that_it_covers():
    folder = PACKAGE_FOLDER / "shims" / "legacy" / "_repairs"
    calls = r'(?:_CHANGE = |note_repair\(|restore_if_needed\(\s*\w+,\s*|serve_changed\([\w"]+, )"([a-z0-9-]+)"'
    named = {path.stem: set(re.findall(calls, path.read_text())) for path in folder.glob("[a-z]*.py")}
    covered = {name for name, change in load_changes().items() if change.legacy == "covers"}
    assert [module for module, names in named.items() if not names or names - covered] == ["removed_members"]


def test_the_list_of_lost_members_is_current():
    path = PACKAGE_FOLDER / "shims" / "legacy" / "_imports" / "lost_members.py"
    assert path.read_text() == lost_members_text(), "run: nox -s history -- guide"


def test_the_guide_and_the_history_are_current():
    assert (PACKAGE_FOLDER.parent / "docs" / "migration.md").read_text() == guide_text(), "run: nox -s history -- guide"
    assert TIMELINE.releases[0] == bundled_matrix().catalog.versions[0]
    assert set(TIMELINE.releases) <= {*bundled_matrix().catalog.versions, *bundled_matrix().catalog.yanked}


@given(st.integers(0, TIMELINE.all))
def test_a_specifier_allows_just_its_releases(mask):
    assert list(SpecifierSet(TIMELINE.specifier(mask)).filter(TIMELINE.releases)) == TIMELINE.members(mask)


def test_a_survey_follows_a_name_that_moves_leaves_and_returns(tmp_path):
    sources = {
        "1.0.0": "class Cache:\n def size(self, layer=0): ...\nclass DynamicCache(Cache): ...",
        "1.1.0": "class Cache: ...\nclass DynamicCache(Cache):\n def __init__(self):\n  self.size = 0",
        "1.2.0": "class Cache: ...\nclass DynamicCache(Cache): ...",
        "1.3.0": "class Cache:\n def size(self, *, layer): ...\nDynamicCache = Cache",
    }
    for release, source in sources.items():
        (tmp_path / release).mkdir()
        (tmp_path / release / "cache_utils.py").write_text(textwrap.dedent(source))
    text = history_text((Version(release), tmp_path / release) for release in sources)
    history = History(text)
    assert json.loads(text)["modules"]["cache_utils"]["Cache.size"] == {
        "def layer=": "..1.0.0",
        "def *, layer": "1.3.0..",
    }
    assert union(history.member("cache_utils", "Cache", "size")) == 0b1001
    assert union(history.member("cache_utils", "DynamicCache", "size")) == 0b1011
