"""docs/upstream.md is made from changes.toml, and names only tests that exist."""

import re

from kvcompat.matrix.record.config import PACKAGE_FOLDER
from kvcompat.matrix.record.expectations import read_expectations
from kvcompat.matrix.record.source_bundle import SourceBundle
from kvcompat.migrate.changes.entries import load_changes, load_differences
from kvcompat.migrate.generators.upstream_page import upstream_text

PAGE = (PACKAGE_FOLDER.parent / "docs" / "upstream.md").read_text()


def test_the_page_is_current():
    assert upstream_text() == PAGE, "run: nox -s history -- guide"


def test_each_silent_change_has_a_row_and_a_test():
    suite = "".join(text for name, text in SourceBundle.take().files.items() if name.startswith("suite/test_"))
    rows = re.findall(r"(?m)^\| .* \| (`test_.*) \|$", PAGE)
    assert len(rows) == len(load_differences()) + sum(bool(change.silent) for change in load_changes().values())
    assert [test for row in rows for test in re.findall(r"test_\w+", row) if f"def {test}(" not in suite] == []


def test_bugs_are_named_in_words():
    names = [fault.name for fault in read_expectations(SourceBundle.take().files).bugs]
    assert [name for name in names if re.match(r"[a-z]\d+-", name)] == []
