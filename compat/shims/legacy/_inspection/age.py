"""Whether a piece of code was written before or after a change of transformers.

The caller's word decides, then the package's own requirement, and then the names in the code's syntax tree.
"""

import ast
import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from importlib import metadata
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ..._release import MINOR
from ...port._refusals import LegacyError, refusal
from ...port._releases import Minor
from .call_sites import parsed, siblings, words_in_file
from .callers import is_old_module, old_callers, told_release

_EARLIEST, _LATEST = (0, 0), (999, 0)
# The last minor that had each name.
_OLD_NAMES: dict[str, Minor] = {
    r"_flash_attention_forward|_upad_input|\w+(FlashAttention2|SdpaAttention)": (4, 47),
    r"_update_causal_mask": (4, 52),
    r"get_usable_length|_seen_tokens": (4, 53),
    r"(key|value)_cache|past_key_value": (4, 55),
    r"(to|from)_legacy_cache": (4, 57),
}
# The first minor that had each name.
_NEW_NAMES: dict[str, Minor] = {
    r"create_(sliding_window_)?causal_mask": (4, 53),
    r"Dynamic(SlidingWindow)?Layer|CacheLayerMixin": (4, 54),
    r"rope_parameters|PreTrainedConfig": (5, 0),
    r"get_interface": (5, 1),
    r"next_sequence_length": (5, 3),
    r"tokens_to_remove": (5, 14),
}
_NEW_KEYWORDS: dict[str, Minor] = {
    r"DynamicCache config|from_pretrained dtype": (4, 56),
    r"(\w*model|generate) cache": (5, 24),
}
_REQUIREMENT = re.compile(r"""(?im)^(?:[^#\n]*?["']|\s*)transformers(?:\[[^]\n]*\])?[ (]*([<>=~!][<>=~!\d.*, ]+)""")


class Age(Enum):
    OLD = "old"
    NEW = "new"
    UNKNOWN = "unknown"


class _Bounds(NamedTuple):
    """The code was written for a minor between these two."""

    first: Minor = _EARLIEST
    last: Minor = _LATEST

    def age(self, change: Minor) -> Age:
        return Age.OLD if self.last < change else Age.NEW if self.first >= change else Age.UNKNOWN


def age(place: Any, change: Minor) -> Age:
    """`place` is a frame or a function, and `change` the first minor with the new behaviour."""
    name, path = _home(place)
    if not is_old_module(name):
        return Age.NEW
    if change > MINOR:
        return Age.OLD
    told = told_release(name)
    return _Bounds(told, told).age(change) if told else _found_age(str(name), path, change)


def means_the_old(place: Any, change: Minor, spelling: str) -> bool:
    """For a spelling whose two meanings give different results. A file that does not tell is like its neighbours."""
    found = age(place, change)
    if found is Age.UNKNOWN:
        others = {_in_source(path).age(change) for path in siblings(*_home(place))} - {Age.UNKNOWN}
        if others != {Age.OLD}:
            raise unknown_release(place, change, spelling)
    return found is not Age.NEW


def unknown_release(place: Any, change: Minor, spelling: str) -> LegacyError:
    name, path = _home(place)
    return refusal(
        f"{spelling} changed its meaning in {change[0]}.{change[1]}, and {path or name} does not show which it wants",
        'Name the release that it was written for, as in legacy.enable(written_for="4.44") or --written-for 4.44.',
    )


def callers_are_old(change: Minor) -> bool:
    """For what one caller makes and another passes on: all of them count, and old code comes first."""
    ages = {age(frame, change) for frame in old_callers()}
    return Age.OLD in ages or ages == {Age.UNKNOWN}


def _home(place: Any) -> tuple[str | None, str]:
    if isinstance(place, FrameType):
        return place.f_globals.get("__name__"), place.f_code.co_filename
    return place.__globals__.get("__name__"), place.__code__.co_filename


@functools.cache
def _found_age(name: str, path: str, change: Minor) -> Age:
    declared, seen = _declared(name, path).age(change), _in_source(path).age(change)
    if declared is Age.NEW and seen is Age.OLD:  # A copy of an old library, or a checkpoint that was saved again.
        return Age.UNKNOWN
    return seen if declared is Age.UNKNOWN else declared


@functools.cache
def _declared(name: str, path: str) -> _Bounds:
    file = Path(path)
    if not file.is_file():
        return _Bounds()
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads(file.with_name("config.json").read_bytes())
        if "auto_map" in config and name != "__main__":  # A script may lie beside any checkpoint.
            return _Bounds(saved := _minor(config["transformers_version"]), saved)
    for text in _requirements(name, file):
        if found := _REQUIREMENT.search(text):
            return _bounds_of(found[1])
    return _Bounds()


def _requirements(name: str, file: Path) -> Iterator[str]:
    if any(folder.name.endswith("-packages") for folder in file.parents):
        for package in _distributions().get(name.partition(".")[0], ()):
            yield from (need for need in metadata.requires(package) or () if "extra ==" not in need)
        return
    depth = name.count(".") + (file.stem == "__init__")
    root = file.absolute().parents[min(depth, len(file.absolute().parents) - 1)]
    root = root.parent if root.name == "src" else root
    yield from sorted(word for word in words_in_file(str(root / "setup.py")) if word.lower().startswith("transformers"))
    for listing in ("pyproject.toml", "setup.cfg", "requirements.txt"):
        with suppress(OSError):
            yield (root / listing).read_text("utf-8-sig", "replace")


_distributions = functools.cache(metadata.packages_distributions)


def _minor(version: str) -> Minor:
    major, minor, *_ = (*map(int, re.findall(r"\d+", version)), 0)
    return major, minor


def _bounds_of(specifier: str) -> _Bounds:
    first, last = _Bounds()
    for operator, version in re.findall(r"([<>=~!]+) *(\d[\d.]*)", specifier):
        major, minor = _minor(version)
        if operator in (">", ">=", "==", "~="):
            first = max(first, (major, minor))
        if operator == "<" and re.fullmatch(r"\d+(\.\d+(\.0)?)?", version):
            last = min(last, (major, minor - 1) if minor else (major - 1, 999))
        elif operator in ("<", "<=", "==", "~="):
            is_whole_major = version.strip(".").count(".") < (2 if operator == "~=" else 1)
            last = min(last, (major, 999 if is_whole_major else minor))
    return _Bounds(first, last)


@functools.cache
def _in_source(path: str) -> _Bounds:
    names, keywords, ignored, lasts = set(), set(), set(), [_LATEST]
    for node in ast.walk(parsed(path)):
        if isinstance(node, ast.Call):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            keywords |= {f"{called} {keyword.arg}" for keyword in node.keywords}
            if called in ("hasattr", "getattr"):  # Code that tests for a name also runs without it.
                ignored |= {given.value for given in node.args if isinstance(given, ast.Constant)}
        elif isinstance(node, ast.FunctionDef) and _is_attention_before_4_48(node):
            lasts.append((4, 47))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and _is_self(node.value):
            ignored.add(node.attr)  # An attribute of its own may have any name.
        elif isinstance(node, ast.alias) and node.name == "_flash_attention_forward":
            ignored.add(node.name)  # The method is gone, and this function has taken its place.
        if not isinstance(node, ast.Name):  # A variable may have any name.
            names |= {getattr(node, field, None) or "" for field in ("attr", "arg", "name")}
    first = max([_EARLIEST, *_matches(_NEW_NAMES, names), *_matches(_NEW_KEYWORDS, keywords)])
    last = min([*lasts, *_matches(_OLD_NAMES, names - ignored)])
    return _Bounds(first, last) if first <= last else _Bounds()  # It has a branch for each.


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _matches(table: dict[str, Minor], names: set[str]) -> Iterator[Minor]:
    return (minor for pattern, minor in table.items() if any(map(re.compile(pattern).fullmatch, names)))


def _is_attention_before_4_48(function: ast.FunctionDef) -> bool:
    """It returned the cache as a third value."""
    results = (node.value for node in ast.walk(function) if isinstance(node, ast.Return))
    thirds = (found.elts[2] for found in results if isinstance(found, ast.Tuple) and len(found.elts) == 3)
    return any(getattr(third, "id", "") == "past_key_value" for third in thirds)
