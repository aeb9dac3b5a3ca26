"""Says what else differed at the first call that differs: the user's lines that ran, the inputs and the model."""

import difflib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...differential.locating import ModuleError
from ...differential.trace import Fact
from ...matrix.errors import InputError
from ...matrix.system.files import read_text_file
from ..range.segments import shown_path

_MOST_FACTS, _MOST_FUNCTIONS = 4, 2
_MOST_SOURCE_BYTES = 10_000_000


@dataclass(frozen=True)
class Details:
    """What one side noted up to that call."""

    lines: Sequence[tuple[str, str, int, str]] = ()  # The file's name on both sides, its path, the line, the function.
    facts: Sequence[tuple[str, str, Any]] = ()  # Each with the value of a `Fact`, and a name.
    modules: Sequence[ModuleError] = ()
    overrides: Sequence[tuple[str, str, int]] = ()

    @classmethod
    def among(cls, events: Sequence[Mapping[str, Any]]) -> "Details":
        """Each process leaves one. The one that made the call has facts."""
        found = max(events, key=lambda event: ("facts" in event, len(event["lines"])), default={})
        return cls(**{**found, "modules": [ModuleError(*row) for row in found.get("modules", ())]})


def source_lines(path: str) -> list[str]:
    try:
        return read_text_file(Path(path), _MOST_SOURCE_BYTES).text.splitlines()
    except InputError:  # Code under `exec`, or a file that the program has removed.
        return []


def other_facts(old: Details, new: Details, names: tuple[str, str], *, of_generate: bool) -> list[str]:
    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)[:100]

    def is_same(one: Any, other: Any) -> bool:
        are_numbers = isinstance(one, float) and isinstance(other, float)
        return math.isclose(one, other, rel_tol=1e-5) if are_numbers else bool(one == other)

    before, after = ({(Fact(fact), name): value for fact, name, value in side.facts} for side in (old, new))
    differing = [key for key, value in before.items() if not is_same(value, after.get(key, value))]
    # One weight stands for the others, which would crowd out a setting. A default of attention seldom matters.
    most = {Fact.SUM: 1, Fact.GENERATION_SETTING: 2 if of_generate else 0, Fact.ATTENTION: int(len(differing) == 1)}
    chosen = [key for fact in Fact for key in [key for key in differing if key[0] is fact][: most.get(fact, 2)]]
    return [
        f"The {fact.value} {name} is {shown(before[fact, name])} on {names[0]}, "
        f"and {shown(after[fact, name])} on {names[1]}."
        for fact, name in chosen[:_MOST_FACTS]
    ]


def one_sided_code(side: Details, other: Details, name: str) -> list[str]:
    """List the code that both sides have and only this one ran, the latest first. An edited line says nothing."""
    other_paths = {file: path for file, path, _, _ in other.lines}
    other_lines = {(file, line) for file, _, line, _ in other.lines}
    other_functions = {(file, function) for file, _, _, function in other.lines}
    found: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for file, path, line, function in reversed(side.lines):
        same = _same_lines(path, other_paths[file]).get(line) if file in other_paths else None
        if same and (file, same) not in other_lines:
            found[file, path, function].append(line)
    causes = []
    for (file, path, function), lines in found.items():
        place = f"{shown_path(file)}:{min(lines)}"
        if (file, function) not in other_functions:
            if not function.startswith("<"):
                causes.append((0, f"`{function}` at {place} ran only on {name}."))
        else:
            more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
            inside = "" if function == "<module>" else f" in `{function}`"
            text = source_lines(path)[min(lines) - 1].strip()[:80]
            causes.append((1, f"The line {place}{more}{inside} ran only on {name}: {text}"))
    return [text for _, text in sorted(causes, key=lambda cause: cause[0])][:_MOST_FUNCTIONS]


@cache
def _same_lines(path: str, other: str) -> dict[int, int]:
    blocks = difflib.SequenceMatcher(
        None, source_lines(path), source_lines(other), autojunk=False
    ).get_matching_blocks()
    return {start + step + 1: theirs + step + 1 for start, theirs, size in blocks for step in range(size)}
