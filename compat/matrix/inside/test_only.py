"""Keeps a kvcompat that only the tests declare from the project's own modules, whose users will not have it."""

import builtins
import re
from pathlib import Path
from typing import Any

_OF_THE_TESTS = re.compile(r"(.*/)?(tests?|testing|\.venv|site-packages)/.*|(.*/)?(test_\w*|\w*_test|conftest)\.py")


def keep_for_the_tests(homes: list[str]) -> None:
    stock = builtins.__import__

    def is_shipped(importer: Any) -> bool:
        path = Path(str(importer.get("__file__"))).absolute()
        inner = [path.relative_to(home).as_posix() for home in homes if path.is_relative_to(home)]
        return importer.get("__name__") != "__main__" and any(not _OF_THE_TESTS.fullmatch(name) for name in inner)

    def guarded(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if name.partition(".")[0] == "kvcompat" and not level and globals and is_shipped(globals):
            raise ModuleNotFoundError("No module named 'kvcompat'", name="kvcompat")
        return stock(name, globals, locals, fromlist, level)

    builtins.__import__ = guarded
