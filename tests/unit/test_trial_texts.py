"""What `range` reads out of errors and warnings."""

import pytest

from kvcompat.matrix.downstream.mishaps import find_mishap
from kvcompat.migrate.range.deprecations import removal_release

NETWORK = "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='x'): Read timed out."
REAL = "AttributeError: 'DynamicCache' object has no attribute 'key_cache'"


@pytest.mark.parametrize(
    ("status", "failures", "is_mishap"),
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
def test_only_the_machines_failures_are_mishaps(status, failures, is_mishap):
    assert bool(find_mishap(status, failures)) is is_mishap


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
