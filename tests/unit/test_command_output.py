"""What `range` reads out of errors, warnings and lists."""

from pathlib import Path

import pytest
from packaging.version import Version

from kvcompat.matrix.downstream.infrastructure_errors import find_infrastructure_error
from kvcompat.matrix.downstream.lost_tests import lost_tests
from kvcompat.matrix.record import published
from kvcompat.matrix.record.config import parse_matrix
from kvcompat.matrix.record.published import find_published
from kvcompat.migrate.range.deprecations import removal_release

NETWORK = "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='x'): Read timed out."
REAL = "AttributeError: 'DynamicCache' object has no attribute 'key_cache'"


@pytest.mark.parametrize(
    ("status", "failures", "is_infrastructure_error"),
    [
        (1, [NETWORK], True),
        (1, ["E       OSError: We couldn't connect to the Hub to load the files"], True),
        (1, ["torch.OutOfMemoryError: CUDA out of memory."], True),
        (1, ["E       Failed: Timeout (>60.0s) from pytest-timeout."], True),
        (137, ["Killed"], True),
        (-15, [""], True),
        (-11, [""], False),
        (1, [NETWORK, REAL], False),
        (1, [f"{NETWORK}\n\nDuring handling of the above exception, another exception occurred:\n\n{REAL}"], False),
        (1, ["E   Failed: DID NOT RAISE <class 'ConnectionError'>"], False),
    ],
)
def test_only_the_machines_failures_are_mishaps(status, failures, is_infrastructure_error):
    assert bool(find_infrastructure_error(status, failures)) is is_infrastructure_error


@pytest.mark.parametrize(
    ("message", "release"),
    [
        ("`x` is deprecated and will be removed in v4.56.0. Use `y`.", "4.56.0"),
        ("`x` is deprecated and will be removed in version 4.58 for `A.forward`.", "4.58"),
        ("Deprecated since v4.40, and will be removed in Transformers v5.", "5"),
        ("`x` is deprecated. Starting from v4.46, it will be ignored.", "4.46"),
        ("`torch_dtype` is deprecated! Use `dtype` instead!", None),
    ],
)
def test_the_release_of_removal(message, release):
    assert removal_release(message) == release


@pytest.mark.parametrize(
    ("status", "output", "is_infrastructure_error"),
    [(124, "", True), (2, "make: *** [Makefile:2: test] Error 137", True), (2, "make: *** [test] Error 1", False)],
)
def test_a_kill_that_another_program_reports(status, output, is_infrastructure_error):
    assert bool(find_infrastructure_error(status, [output], output)) is is_infrastructure_error


def test_a_test_that_a_second_session_passes_is_not_lost():
    assert lost_tests({"a", "b", "c"}, passed={"a", "b"}, skipped={"b", "c"}) == ["c"]


def test_a_new_minor_of_an_older_major_is_taken_in_and_a_gap_is_not(monkeypatch):
    on_index = ["4.56.0", "4.57.6", "4.58.0", "5.1.0", "5.27.1"]
    monkeypatch.setattr(published, "yanked_by_version", lambda: dict.fromkeys(map(Version, on_index), False))
    matrix = parse_matrix('format = 1\n[releases]\nversions = ["4.57.6", "5.27.1"]', Path("matrix.toml"))
    assert list(map(str, find_published(matrix, print).current.versions)) == ["4.57.6", "4.58.0", "5.27.1"]


def test_a_crash_that_a_shell_reports_is_a_real_failure():
    output = "run.sh: line 3: 41 Segmentation fault  python t.py"
    assert not find_infrastructure_error(1, [output], output, has_vanished=True)
