"""models.json. Most rows repeat, so each result and row is written once, and named by its number."""

import itertools
import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..releases import exact_release
from ..states import State
from ..system.files import read_text_file, write_atomically
from .config import MAX_MODELS_BYTES, MODELS_FILE_NAME, Matrix, bundled_path
from .models import CHECKS, Cause, CheckResult, ModelTable, Origin
from .results import require_plain_types
from .support import Platform

FORMAT = 1

_NOT_RUN = CheckResult(State.NOT_RUN, State.NOT_RUN)
# Files without "causes" had only the start of a reason to tell it by.
_CAUSE_BY_OLD_REASON = {
    "refused": Cause.REFUSED.value,
    "this release has no such model": Cause.NO_SUCH_MODEL.value,
    "its configuration cannot be read": Cause.UNREADABLE_CONFIG.value,
}


def to_json(table: ModelTable) -> dict[str, Any]:
    origins = {origin: number for number, origin in enumerate(table.origins)}
    platforms: dict[Platform, int] = {}
    results: dict[CheckResult, int] = {}
    rows: dict[tuple[int, ...], int] = {}
    models = {}
    for model in sorted(table.rows):
        numbered = {}
        for origin in sorted(table.rows[model], key=origins.__getitem__):
            row = tuple(results.setdefault(table.rows[model][origin][check], len(results)) for check in CHECKS)
            numbered[origins[origin]] = rows.setdefault(row, len(rows))
        if numbered:
            models[model] = index_spans(numbered)
    runs = [
        [str(origin.release), platforms.setdefault(origin.platform, len(platforms)), origin.code] for origin in origins
    ]
    return {
        "format": FORMAT,
        "checks": list(CHECKS),
        "bases": list(map(asdict, platforms)),
        "runs": runs,
        "cells": [result[:4] for result in results],
        "causes": {str(number): result[4:] for result, number in results.items() if any(result[4:])},
        "rows": list(rows),
        "models": models,
        "named": sorted(table.named),
        "configs": dict(sorted(table.configs.items())),
    }


def index_spans(numbers: dict[int, int]) -> list[list[int]]:
    """Give [first index, last index, number] for each stretch of indices with one number."""
    stretches = itertools.groupby(enumerate(numbers.items()), lambda item: (item[1][0] - item[0], item[1][1]))
    grouped = (([index for _, (index, _) in stretch], number) for (_, number), stretch in stretches)
    return [[indices[0], indices[-1], number] for indices, number in grouped]


def _causes(stored: Any, number: int) -> list[str]:
    if "causes" in stored:
        return list(stored["causes"].get(str(number), ()))
    return [
        next((cause for start, cause in _CAUSE_BY_OLD_REASON.items() if reason.startswith(start)), "")
        for reason in stored["cells"][number][2:]
    ]


def from_json(stored: Any, path: Path) -> ModelTable:
    try:
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this kvcompat reads format {FORMAT}")
        platforms = [Platform(**platform) for platform in stored["bases"]]
        for platform in platforms:
            require_plain_types(platform)
        origins = [
            Origin(exact_release(release), platforms[platform], str(code)) for release, platform, code in stored["runs"]
        ]
        results = [
            CheckResult.parse([*found, *_causes(stored, number)]) for number, found in enumerate(stored["cells"])
        ]
        rows = [
            dict.fromkeys(CHECKS, _NOT_RUN)
            | dict(zip(stored["checks"], (results[result] for result in row), strict=True))
            for row in stored["rows"]
        ]
        return ModelTable(
            {
                model: {origins[run]: rows[row] for first, last, row in spans for run in range(first, last + 1)}
                for model, spans in stored["models"].items()
            },
            set(map(str, stored["named"])),
            {model: str(content) for model, content in stored.get("configs", {}).items()},
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a whole file of `kvcompat models`") from error


def read_json(path: Path, limit: int = MAX_MODELS_BYTES) -> Any:
    try:
        return json.loads(read_text_file(path, limit).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def load_table(path: Path) -> ModelTable:
    return from_json(read_json(path), path) if path.exists() else ModelTable()


def save_table(table: ModelTable, path: Path, **header: object) -> None:
    text = json_lines(to_json(table) | header, long=("bases", "runs", "cells", "rows", "models"))
    write_atomically(path, text.encode())


def json_lines(values: dict[str, Any], long: Collection[str]) -> str:
    """Write each item of the `long` entries on a line of its own, so that a change can be read as a diff."""

    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    def by_line(value: Any) -> str:
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"{compact(key)}:{compact(item)}" for key, item in value.items()) + "\n}"
        return "[\n" + ",\n".join(map(compact, value)) + "\n]"

    entries = (f"{compact(name)}:{(by_line if name in long else compact)(value)}" for name, value in values.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def path_beside(matrix: Matrix) -> Path:
    return matrix.path.with_name(MODELS_FILE_NAME)


def known_table(matrix: Matrix) -> ModelTable:
    """Return the results that ship with kvcompat, under those that a project has recorded itself."""
    if path_beside(matrix).resolve() == bundled_path().with_name(MODELS_FILE_NAME).resolve():
        return load_table(path_beside(matrix))
    table = load_table(bundled_path().with_name(MODELS_FILE_NAME))
    table.update(load_table(path_beside(matrix)))
    return table
