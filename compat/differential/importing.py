"""Acts when a module has been imported, without importing it any earlier than the program does."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], object]]] = defaultdict(list)


class _Watcher:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            del spec.loader.exec_module
            for action in _waiting.pop(name, ()):
                action(sys.modules[name])  # transformers puts another object in its own place.

        spec.loader.exec_module = execute_and_act
        found: ModuleSpec = spec
        return found


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting[name].append(action)
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)
