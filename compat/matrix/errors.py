"""What can go wrong, with the exit status of each."""

from collections.abc import Iterable

from .logins import redact

SUCCESS, INCOMPATIBLE, BAD_INPUT, NO_ENVIRONMENT = 0, 1, 2, 3


class KvcompatError(Exception):
    """A failure that its message explains in full."""

    status: int
    log = ""  # A file that says more.

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))  # It may go into a result file.


class PinError(KvcompatError):
    status = INCOMPATIBLE


class InputError(KvcompatError):
    status = BAD_INPUT


class SetupError(KvcompatError):
    """An environment could not be built or trusted, which says nothing about the release."""

    status = NO_ENVIRONMENT


class BrokenReleaseError(SetupError):
    """This release, and not the machine, cannot be installed or imported."""


def worst_status(statuses: Iterable[int]) -> int:
    """Combine exit statuses. An incompatibility comes first, so that a retry on 3 cannot hide it."""
    return min((status for status in statuses if status != SUCCESS), default=SUCCESS)
