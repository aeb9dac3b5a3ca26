"""Rewrites a module or a notebook in its own encoding and layout."""

import ast
import bisect
import codecs
import io
import json
import re
import tokenize
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...matrix.system.files import has_utf16_mark
from ..scan.edits import Edit, Splices
from ..scan.sources import cell_lines, is_notebook, parse_lines, read_source, split_lines
from .text import Unit

_SOURCE = re.compile(r'"source"\s*:\s*')
_LIST_LAYOUT = re.compile(r"\[(\s*).*?(\s*)\]", re.DOTALL)


def rewritten(path: Path, data: bytes, edits: Sequence[Edit]) -> tuple[bytes, list[Edit]]:
    """Give the new content and the edits that it has. A file that would not survive its encoding gets none."""
    try:
        encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        if not is_notebook(path) and not has_utf16_mark(data):
            encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError):
        return data, []
    if text.encode(encoding) != data:
        return data, []
    if is_notebook(path):
        text, made = _notebook(text, read_source(path, data).cells, edits)
    else:
        text, made = Unit(text, split_lines(text)).rewritten(edits, partial(_parsed, split_lines))
    return text.encode(encoding), made


def _parsed(lines_of: Callable[[str], list[str]], text: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return parse_lines(lines_of(text))
    return None


def _notebook(text: str, cells: list[tuple[int, int]], edits: Sequence[Edit]) -> tuple[str, list[Edit]]:
    """Each cell imports what it needs, since cells run in any order."""
    by_cell = defaultdict(list)
    for edit in edits:
        line = edit.around.lineno if isinstance(edit, Splices) else edit.start[0]
        by_cell[cells[bisect.bisect_left(cells, (line,)) - 1]].append(edit)
    sources = [cell["source"] for cell in json.loads(text)["cells"]]
    spans = _source_spans(text, sources)
    made: list[Edit] = []
    for (before, number), own in sorted(by_cell.items(), reverse=True) if spans else ():
        old, (start, end) = "".join(sources[number - 1]), spans[number - 1]
        new, kept = Unit(old, cell_lines(old), before + 1).rewritten(own, partial(_parsed, cell_lines))
        if kept:
            text = text[:start] + _written_like(text[start:end], new, is_ascii=text.isascii()) + text[end:]
            made += kept
    return text, made


def _source_spans(text: str, sources: list[object]) -> list[tuple[int, int]]:
    """Find each cell's source in the JSON text. Give none if the cells cannot be told from other data."""
    spans = []
    for key in _SOURCE.finditer(text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, key.end())
            spans.append((key.end(), end, value))
    wanted = [(start, end, value) for start, end, value in spans if value in sources]
    return [(start, end) for start, end, _ in wanted] if [value for _, _, value in wanted] == sources else []


def _written_like(old: str, source: str, *, is_ascii: bool) -> str:
    written = partial(json.dumps, ensure_ascii=is_ascii)
    if not (layout := _LIST_LAYOUT.fullmatch(old)):
        return written(source)
    lines = re.findall(r"[^\n]*\n|[^\n]+", source)
    items = ("," + (layout[1] or " ")).join(map(written, lines))
    return f"[{layout[1]}{items}{layout[2]}]"
