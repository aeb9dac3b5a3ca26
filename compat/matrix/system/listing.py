"""Lists the files of a user's project, without its environments and what git ignores."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..errors import InputError
from .files import read_text_file

MAX_FILES = 200_000

_MOST_LOOKED_AT = 2000
_NEVER_THE_USERS = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_Rules = tuple[tuple[str, GitIgnoreSpec], ...]


def user_files(
    root: Path, on_error: Callable[[OSError], None] = lambda _: None, on_link: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yield paths that start with `root`, in a fixed order. Hidden folders are not entered.

    A link to a folder is followed if Python code is near its top, since it may as well lead to a huge data set.
    `on_link` hears of the others.
    """
    pending: list[tuple[Path, _Rules, tuple[Path, ...]]] = [(root, _rules_above(root), (root.resolve(),))]
    count = 0
    while pending:
        folder, rules, way = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            on_error(error)
            continue
        if folder != root and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            continue
        rules, absolute = rules + _rules_in(folder), os.path.abspath(folder)
        inner = []
        for entry in entries:
            if os.path.isdir(entry):
                is_tools = entry.name.startswith(".") or entry.name.endswith(".egg-info")
                if is_tools or entry.name in _NEVER_THE_USERS or _ignores(rules, f"{absolute}/{entry.name}/"):
                    continue
                target = Path(entry).resolve() if entry.is_symlink() else way[-1] / entry.name
                if entry.is_symlink() and (way[-1].is_relative_to(target) or target in way or not _has_code(target)):
                    on_link(folder / entry.name)
                else:
                    inner.append((folder / entry.name, rules, (*way, target)))
            elif not _ignores(rules, f"{absolute}/{entry.name}"):
                count += 1
                if count > MAX_FILES:
                    raise InputError(f"{root} holds more than the limit of {MAX_FILES:,} files")
                yield folder / entry.name
        pending += reversed(inner)


def _has_code(folder: Path) -> bool:
    near = itertools.islice(
        itertools.chain(folder.glob("*"), folder.glob("*/*"), folder.glob("*/*/*")), _MOST_LOOKED_AT
    )
    with suppress(OSError):
        return any(path.suffix in (".py", ".ipynb") for path in near)
    return False


def _rules_above(root: Path) -> _Rules:
    folder = Path(os.path.abspath(root))
    lineage = [folder, *folder.parents]
    top = next((index for index, parent in enumerate(lineage) if (parent / ".git").exists()), 0)
    rules = tuple(rule for parent in reversed(lineage[1 : top + 1]) for rule in _rules_in(parent))
    # A folder that was named is wanted, even inside an ignored one.
    return () if any(_ignores(rules, f"{parent}/") for parent in lineage[:top]) else rules


def _rules_in(folder: Path) -> _Rules:
    lines: list[str] = []
    for name in (".git/info/exclude", ".gitignore"):
        with suppress(InputError):
            lines += filter(_is_pattern, read_text_file(folder / name).text.splitlines())
    return ((os.path.abspath(folder).rstrip("/") + "/", GitIgnoreSpec.from_lines(lines)),) if lines else ()


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False  # git passes over it too.
    return True


def _ignores(rules: _Rules, path: str) -> bool:
    for folder, spec in reversed(rules):
        if path.startswith(folder) and path != folder:
            verdict = spec.check_file(path.removeprefix(folder)).include
            if verdict is not None:
                return verdict
    return False
