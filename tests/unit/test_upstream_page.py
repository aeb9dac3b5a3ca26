"""docs/upstream.md accounts for every known change, and names only tests and faults that exist."""

import re

from kvcompat.matrix.record.config import PACKAGE_FOLDER
from kvcompat.matrix.record.expectations import read_expectations
from kvcompat.matrix.record.snapshot import Snapshot

PAGE = (PACKAGE_FOLDER.parent / "docs" / "upstream.md").read_text()


def test_each_silent_change_has_a_test_or_a_reason():
    suite = "".join(text for name, text in Snapshot.take().files.items() if name.startswith("suite/test_"))
    rows = dict(re.findall(r"(?m)^\| S(\d+) \|.*\| (.+) \|$", PAGE))
    assert list(rows) == [str(number) for number in range(1, 28)]
    for evidence in rows.values():
        tests = re.findall(r"`(test_\w+)`", evidence)
        assert tests or evidence.startswith("Outside the shims: ")
        assert [test for test in tests if f"def {test}(" not in suite] == []


def test_each_numbered_fault_is_recorded():
    names = [fault.name for fault in read_expectations(Snapshot.take()).faults]
    assert {int(found[1]) for name in names if (found := re.match(r"b(\d+)-", name))} == set(range(1, 17))
