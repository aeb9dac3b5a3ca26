"""What the scan learns across files, and how it finds one file from another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from ..history.timeline import any_of
from .stock import ALL
from .values import Place, Value

_LONGEST_CHAIN = 50


class ScannedProject:
    def __init__(self, files: Iterable[Path], exports: Callable[[Path, str], Value], keep: int) -> None:
        self.exports, self.keep = exports, keep
        self.files = set(files)
        self._folders = {folder for path in self.files for folder in path.parents}
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in sorted([*self.files, *self._folders]):
            if path.parent / "__init__.py" not in self.files:
                self._by_name[path.stem if path in self.files else path.name].append(path)
        self.outdated: set[Path] = set()  # Files that were read before something that they asked for was known.
        self._facts: dict[Hashable, object] = {}
        self._asked: dict[Hashable, set[Path]] = defaultdict(set)
        self._uses: dict[Place, dict[tuple[Place, ...], int]] = defaultdict(dict)
        self._reach: dict[Place, int] = {}

    def learn(self, key: Hashable, fact: object = True) -> None:
        """The first answer stands, so that reading files again comes to an end."""
        if key not in self._facts:
            self._facts[key] = fact
            self.outdated |= self._asked.pop(key, set())

    def recall(self, key: Hashable, reader: Path) -> object:
        if key not in self._facts:
            self._asked[key].add(reader)
        return self._facts.get(key)

    def knows(self, key: Hashable) -> bool:
        return key in self._facts

    def note_use(self, used: Place, user: tuple[Place, ...], reach: int) -> None:
        if used not in user:
            self._uses[used][user] = self._uses[used].get(user, 0) | reach

    def reach_of(self, places: tuple[Place, ...], depth: int = 0) -> int:
        """A function or a class that the project names only behind guards runs only on their releases."""
        reach = ALL
        for place in places:
            if place not in self._reach and place in self._uses and depth < _LONGEST_CHAIN:
                self._reach[place] = ALL  # For functions that call each other.
                uses = self._uses[place].items()
                self._reach[place] = any_of(mask & self.reach_of(user, depth + 1) for user, mask in uses) or ALL
            reach &= self._reach.get(place, ALL)
        return reach

    def inside(self, package: Path, name: str) -> Path | None:
        """Find a module's file, or a package's folder."""
        file = package / f"{name}.py"
        return file if file in self.files else package / name if package / name in self._folders else None

    def find(self, importer: Path, module: str, level: int) -> Path | None:
        parts = module.split(".") if module else []
        found: Path | None
        if level:
            found = importer.parents[level - 1] if level <= len(importer.parents) else None
        else:
            candidates = [
                path
                for path in self._by_name.get(parts.pop(0), ())
                if path in self.files or parts or path / "__init__.py" in self.files
            ]
            found = max(candidates, key=lambda path: len({*path.parents} & {*importer.parents}), default=None)
        for name in parts:
            found = found and self.inside(found, name)
        return found
