"""What legacy mode has patched, and what it has seen used."""

from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from ...port._refusals import LegacyError

MISSING: Any = object()
REPAIR = "the repair "  # Begins the name of such a use.


class GoneImportError(LegacyError, ImportError):
    """Code that is ready for a name to be missing catches this as it would stock transformers' error."""


class GoneAttributeError(LegacyError, AttributeError):
    """The same, also for hasattr."""


class Use(NamedTuple):
    name: str
    path: str
    line: int
    count: int  # type: ignore[assignment]


class LegacyState:
    def __init__(self) -> None:
        self.is_on = False
        self.counts: Counter[tuple[str, str, int]] = Counter()
        self._undo: list[Callable[[], object]] = []

    def note(self, name: str, place: FrameType | Callable[..., Any]) -> None:
        if isinstance(place, FrameType):
            self.counts[name, place.f_code.co_filename, place.f_lineno] += 1
        elif code := getattr(place, "__code__", None):
            self.counts[name, code.co_filename, code.co_firstlineno] += 1

    def note_repair(self, change: str, place: Any) -> None:
        self.note(f"{REPAIR}{change}", place)

    def on_exit(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def patch(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of a class or a module. MISSING removes it."""
        before = vars(owner).get(name, MISSING)

        def assign(new: Any) -> None:
            if new is MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, new)

        def undo() -> None:
            if vars(owner).get(name, MISSING) is value:  # What a library has put there since is the library's.
                assign(before)

        assign(value)
        self.on_exit(undo)

    def switch_off(self) -> None:
        self.is_on = False
        while self._undo:
            self._undo.pop()()


MODE = LegacyState()


def subclasses(base: type) -> list[type]:
    """List a class's descendants, parents first."""
    found: dict[type, None] = dict.fromkeys(type.__subclasses__(base))
    for child in list(found):
        found.update(dict.fromkeys(subclasses(child)))
    return list(found)


def on_each_subclass(base: Any, visit: Callable[[Any], None]) -> None:
    """Visit the descendants of `base`, and each later one as it is defined."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: type, /, **kwargs: Any) -> None:
        (super(base, cls).__init_subclass__ if own is None else own.__get__(None, cls))(**kwargs)
        visit(cls)

    for cls in subclasses(base):
        visit(cls)
    MODE.patch(base, "__init_subclass__", classmethod(init_subclass))
