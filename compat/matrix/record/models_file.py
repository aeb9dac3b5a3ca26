"""models.json. Most rows repeat, so each result and row is written once, and named by its number."""

import itertools
import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError
from ..releases import exact_release
from ..states import State
from ..system.files import read_text_file, write_atomically
from .config import MAX_MODELS_BYTES, MODELS_FILE_NAME, Matrix, bundled_path
from .model_history import judge
from .models import (
    CHECKS,
    Agreement,
    Cause,
    CheckResult,
    Comparison,
    Fingerprint,
    ModelTable,
    Origin,
    Pair,
    Row,
    are_alike,
)
from .results import require_plain_types
from .support import Platform

FORMAT = 2

_Value = TypeVar("_Value")

_LONG = ("bases", "runs", "cells", "rows", "models", "variant_rows", "variants", "fingerprints", "comparisons")
# Fingerprints this close are stored once.
_ROUNDING = 4e-6
_NOT_RUN = CheckResult(State.NOT_RUN, State.NOT_RUN)
# Files without "causes" had only the start of a reason to tell it by.
_CAUSE_BY_OLD_REASON = {
    "refused": Cause.REFUSED.value,
    "this release has no such model": Cause.NO_SUCH_MODEL.value,
    "its configuration cannot be read": Cause.UNREADABLE_CONFIG.value,
}


def _results_json(table: ModelTable) -> dict[str, Any]:
    origins = {origin: number for number, origin in enumerate(table.origins)}
    platforms: dict[Platform, int] = {}
    results: dict[CheckResult, int] = {}
    rows: dict[tuple[int, ...], int] = {}
    variant_checks: dict[str, int] = {}
    variant_rows: dict[tuple[tuple[int, int], ...], int] = {}
    models, variants = {}, {}
    for model in sorted(table.rows):
        numbered, of_variants = {}, {}
        for origin in sorted(table.rows[model], key=origins.__getitem__):
            row = table.rows[model][origin]
            cells = tuple(results.setdefault(row[check], len(results)) for check in CHECKS)
            numbered[origins[origin]] = rows.setdefault(cells, len(rows))
            if more := tuple(
                (variant_checks.setdefault(check, len(variant_checks)), results.setdefault(row[check], len(results)))
                for check in sorted(row.keys() - CHECKS.keys())
            ):
                of_variants[origins[origin]] = variant_rows.setdefault(more, len(variant_rows))
        if numbered:
            models[model] = index_spans(numbered)
        if of_variants:
            variants[model] = index_spans(of_variants)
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
        "variant_checks": list(variant_checks),
        "variant_rows": list(variant_rows),
        "variants": variants,
        "named": sorted(table.named),
        "configs": dict(sorted(table.configs.items())),
    }


def to_json(table: ModelTable) -> dict[str, Any]:
    origins = {origin: number for number, origin in enumerate(table.origins)}
    fingerprints = {
        model: _fingerprint_spans(table.fingerprints[model], origins) for model in sorted(table.fingerprints)
    }
    comparisons = [
        [model, pair.variant, pair.is_cpu, str(pair.before), str(pair.after), *comparison]
        for model, by_pair in table.comparisons.items()
        for pair, comparison in by_pair.items()
    ]
    return _results_json(table) | {"fingerprints": fingerprints, "comparisons": sorted(comparisons)}


def _fingerprint_spans(by_origin: dict[Origin, dict[str, Fingerprint]], origins: dict[Origin, int]) -> dict[str, Any]:
    spans: dict[str, list[list[Any]]] = {}
    for origin in sorted(by_origin, key=origins.__getitem__):
        for variant, fingerprint in sorted(by_origin[origin].items()):
            run, own = origins[origin], spans.setdefault(variant, [])
            if own and own[-1][1] == run - 1 and are_alike(own[-1][2], fingerprint, _ROUNDING):
                own[-1][1] = run
            else:
                own.append([run, run, fingerprint])
    return spans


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
        if stored["format"] not in (1, FORMAT):
            raise InputError(f"{path} has format {stored['format']}, and this kvcompat reads formats 1 and {FORMAT}")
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
            _whole(dict(zip(stored["checks"], (results[cell] for cell in row), strict=True))) for row in stored["rows"]
        ]
        table = ModelTable(
            {model: dict(_by_origin(spans, origins, rows.__getitem__)) for model, spans in stored["models"].items()},
            set(map(str, stored["named"])),
            {model: str(content) for model, content in stored.get("configs", {}).items()},
        )
        if stored["format"] > 1:
            _add_variants(table, stored, origins, results)
            _add_history(table, stored, origins)
        return table
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a whole file of `kvcompat models`") from error


def _by_origin(spans: Any, origins: list[Origin], read: Callable[[Any], _Value]) -> Iterator[tuple[Origin, _Value]]:
    for first, last, stored in spans:
        value = read(stored)
        yield from ((origins[run], value) for run in range(first, last + 1))


def _whole(row: Row) -> Row:
    """Add the checks that did not exist when the file was written. One reason for every result holds for them too."""
    first, *others = set(row.values())
    return dict.fromkeys(CHECKS, _NOT_RUN if others or first.stock.is_accepted else first) | dict(row)


def _add_variants(table: ModelTable, stored: Any, origins: list[Origin], results: list[CheckResult]) -> None:
    names = list(map(str, stored["variant_checks"]))
    rows = [{names[check]: results[cell] for check, cell in row} for row in stored["variant_rows"]]
    for model, spans in stored["variants"].items():
        for origin, more in _by_origin(spans, origins, rows.__getitem__):
            table.rows[model][origin] = {**table.rows[model][origin], **more}


def _add_history(table: ModelTable, stored: Any, origins: list[Origin]) -> None:
    for model, by_variant in stored["fingerprints"].items():
        own = table.fingerprints[model] = {}
        for variant, spans in by_variant.items():
            for origin, fingerprint in _by_origin(spans, origins, lambda numbers: tuple(map(float, numbers))):
                own.setdefault(origin, {})[variant] = fingerprint
        if not own.keys() <= table.rows[model].keys():
            raise ValueError("a fingerprint has no row")
    for model, variant, is_cpu, before, after, agreement, module, detail, code, *more in stored["comparisons"]:
        pair = Pair(str(variant), bool(is_cpu), exact_release(before), exact_release(after))
        agreeing = tuple(map(str, itertools.chain(*more)))
        comparison = Comparison(Agreement(agreement), str(module), str(detail), str(code), agreeing)
        table.comparisons.setdefault(model, {})[pair] = comparison


def read_json(path: Path, limit: int = MAX_MODELS_BYTES) -> Any:
    try:
        return json.loads(read_text_file(path, limit).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def load_table(path: Path) -> ModelTable:
    return from_json(read_json(path), path) if path.exists() else ModelTable()


def save_table(table: ModelTable, path: Path, **header: object) -> None:
    text = json_lines(to_json(table) | header, long=_LONG)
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
    table.update(own := load_table(path_beside(matrix)))
    judge(table, table, own.fingerprints)  # The project's releases may enclose shipped ones.
    return table
