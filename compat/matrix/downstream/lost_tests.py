"""Finds the tests that pass on one release, and are skipped or missing on another."""

from collections.abc import Collection

_SHOWN = 5


def without_parameters(test: str) -> str:
    """Parameters may come from the release, as a list of its models does."""
    return test.partition("[")[0]


def lost_tests(passed_somewhere: Collection[str], passed: Collection[str], skipped: Collection[str]) -> list[str]:
    functions = set(map(without_parameters, passed))
    others = set(passed_somewhere).difference(passed)
    return sorted(test for test in others if test in skipped or without_parameters(test) not in functions)


def describe_lost(tests: list[str]) -> str:
    more = f" and {len(tests) - _SHOWN} more" if len(tests) > _SHOWN else ""
    return f"Passing on another release, and skipped, xfailed or missing here: {', '.join(tests[:_SHOWN])}{more}"
