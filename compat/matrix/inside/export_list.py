"""Spares a forked process the third of its time in which transformers reads all its own files to list their exports.

That list depends on those files alone, and an environment whose files change is built again in a new folder.
So it is kept beside the bytecode.
"""

import functools
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULE = "transformers.utils.import_utils"
_FUNCTION = "create_import_structure_from_path"


def remember_exports(site_packages: str) -> None:
    sys.meta_path.insert(0, _Finder(Path(site_packages, "transformers")))


class _Finder:
    def __init__(self, package: Path) -> None:
        self._package = package

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin != str(self._package / "utils" / "import_utils.py"):
            return None  # It is some other transformers, which may change.
        spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if hasattr(module, _FUNCTION):
            models = Path(self.path).parents[1] / "models"
            setattr(module, _FUNCTION, _remembering(getattr(module, _FUNCTION), models))


def _remembering(list_exports: Callable[..., Any], models: Path) -> Callable[..., Any]:
    stored = models / "__pycache__" / "kvcompat-exports.pickle"

    @functools.wraps(list_exports)
    def remembered(module_path: Any) -> Any:
        if os.fspath(module_path) not in (str(models), str(models / "__init__.py")):
            return list_exports(module_path)
        with suppress(Exception):
            return pickle.loads(stored.read_bytes())
        exports = list_exports(module_path)
        with suppress(Exception):  # Then the next process reads the files too.
            stored.parent.mkdir(exist_ok=True)
            draft = stored.with_suffix(f".{os.getpid()}")
            draft.write_bytes(pickle.dumps(exports))
            draft.replace(stored)
        return exports

    return remembered
