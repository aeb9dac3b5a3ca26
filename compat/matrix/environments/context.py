"""What every command that runs code in a release needs: the cache folder, child processes and environments."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property

from ..record.config import Matrix
from ..system.processes import Cancelled, Children
from ..system.settings import Settings
from ..system.store import Store
from .environments import Environments
from .launcher import Launcher


class RunContext:
    def __init__(self, matrix: Matrix, settings: Settings, notify: Callable[[str], None], releases: int) -> None:
        self.matrix, self.settings, self.notify = matrix, settings, notify
        self.children = Children()
        self.store = Store(settings.cache_dir, self.children.check_cancelled)
        self.launcher = Launcher(settings, self.children, self.store, releases)

    @cached_property
    def environments(self) -> Environments:
        """Made on first use, inside the block, since a signal may interrupt that too."""
        return Environments(self.matrix, self.settings, self.store, self.children, self.notify)

    @property
    def signal(self) -> int:
        """The signal that interrupted the run, or 0."""
        return self.children.signal


@contextmanager
def run_context(
    matrix: Matrix, settings: Settings, notify: Callable[[str], None], releases: int = 1
) -> Iterator[RunContext]:
    """A signal stops the child processes and ends the block without an error. Look at `signal` afterwards."""
    context = RunContext(matrix, settings, notify, releases)
    with (
        context.children.cancelled_by_signals(),
        context.store.in_use(),
        closing(context.launcher),
        suppress(Cancelled),
    ):
        yield context
