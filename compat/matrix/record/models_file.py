"""models.json. Most rows repeat, so each cell and row is written once, and named by its number."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..releases import exact_release
from ..states import State
from ..system.files import read_text_file, write_atomically
from .config import MAX_MODELS_BYTES, MODELS_FILE_NAME, Matrix, bundled_path
from .models import CHECKS, Cell, ModelTable, Origin
from .results import require_plain_types
from .support import Base

FORMAT = 1

_NOT_RUN = Cell(State.NOT_RUN, State.NOT_RUN)


def to_json(table: ModelTable) -> dict[str, Any]:
    origins = {origin: number for number, origin in enumerate(table.origins)}
    bases: dict[Base, int] = {}
    cells: dict[Cell, int] = {}
    rows: dict[tuple[int, ...], int] = {}
    models = {}
    for model in sorted(table.rows):
        numbered = {}
        for origin in sorted(table.rows[model], key=origins.__getitem__):
            row = tuple(cells.setdefault(table.rows[model][origin][check], len(cells)) for check in CHECKS)
            numbered[origins[origin]] = rows.setdefault(row, len(rows))
        if numbered:
            models[model] = list(_spans(numbered))
    runs = [[str(origin.release), bases.setdefault(origin.base, len(bases)), origin.code] for origin in origins]
    return {
        "format": FORMAT,
        "checks": list(CHECKS),
        "bases": list(map(asdict, bases)),
        "runs": runs,
        "cells": list(cells),
        "rows": list(rows),
        "models": models,
        "named": sorted(table.named),
        "configs": dict(sorted(table.configs.items())),
    }


def _spans(row_by_run: dict[int, int]) -> Iterable[list[int]]:
    """Give [first run, last run, row] for each stretch of runs with one row."""
    stretches = itertools.groupby(enumerate(row_by_run.items()), lambda item: (item[1][0] - item[0], item[1][1]))
    for (_, row), stretch in stretches:
        runs = [run for _, (run, _) in stretch]
        yield [runs[0], runs[-1], row]


def from_json(stored: Any, path: Path) -> ModelTable:
    try:
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this kvcompat reads format {FORMAT}")
        bases = [Base(**base) for base in stored["bases"]]
        for base in bases:
            require_plain_types(base)
        origins = [Origin(exact_release(release), bases[base], str(code)) for release, base, code in stored["runs"]]
        cells = [Cell(State(stock), State(shimmed), *map(str, reasons)) for stock, shimmed, *reasons in stored["cells"]]
        rows = [
            dict.fromkeys(CHECKS, _NOT_RUN) | dict(zip(stored["checks"], (cells[cell] for cell in row), strict=True))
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
    """Write one entry to a line, so that a change can be read as a diff."""

    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    def entry(name: str, value: Any) -> str:
        if name == "models":
            return "{\n" + ",\n".join(f"{compact(model)}:{compact(spans)}" for model, spans in value.items()) + "\n}"
        if name in ("bases", "runs", "cells", "rows"):
            return "[\n" + ",\n".join(map(compact, value)) + "\n]"
        return compact(value)

    entries = (f"{compact(name)}:{entry(name, value)}" for name, value in (to_json(table) | header).items())
    write_atomically(path, ("{\n" + ",\n".join(entries) + "\n}\n").encode())


def path_beside(matrix: Matrix) -> Path:
    return matrix.path.with_name(MODELS_FILE_NAME)


@cache
def shipped_table() -> ModelTable:
    return load_table(bundled_path().with_name(MODELS_FILE_NAME))


def known_table(matrix: Matrix) -> ModelTable:
    """Return the results that ship with kvcompat, under those that a project has recorded itself."""
    if path_beside(matrix).resolve() == bundled_path().with_name(MODELS_FILE_NAME).resolve():
        return load_table(path_beside(matrix))
    table = load_table(bundled_path().with_name(MODELS_FILE_NAME))
    table.update(load_table(path_beside(matrix)))
    return table
