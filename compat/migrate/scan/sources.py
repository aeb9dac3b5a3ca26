"""Reads Python files and notebooks into syntax trees."""

import ast
import bisect
import io
import json
import re
import textwrap
import tokenize
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...matrix.system.files import decode_leniently, has_utf16_mark

MAX_CODE_BYTES = 5_000_000
MAX_NOTEBOOK_BYTES = 100_000_000

# It starts a comment, or follows another tool's marker.
_IGNORE = re.compile(
    r"#[ \t]*kvcompat\s*:\s*ignore(?P<file>-file)?(?![\w-])\s*(?:\[(?P<names>[^\]]*)\])?", re.IGNORECASE
)
_OTHER_ENGINES = ("vllm", "sglang", "mlx", "tensorrt_llm", "torchtune")
_MAGIC = re.compile(r"(\s*)(?:(?:[\w, ]+=\s*)?[%!][^=]|\?|[\w.]+\?+\s*$)")
_TIMED = re.compile(r"(\s*)%time(?:it)? +(?!-)")
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun", "%%python")
_WRITES_PYTHON = re.compile(r"%%(writefile|file) .*\.py['\"]?\s*$", re.MULTILINE)
# IPython takes these without their `%`.
_BARE_MAGIC = re.compile(
    r"(\s*)(?:(?:pip|conda|mamba|uv|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib) +[^\s=(])"
)


@dataclass
class SourceFile:
    path: Path
    line_count: int = 0
    body: list[ast.stmt] = field(default_factory=list)
    cells: list[tuple[int, int]] = field(default_factory=list)  # Lines before each cell of code, and its number.
    problems: list[str] = field(default_factory=list)
    ignores: dict[int, set[str]] = field(default_factory=dict)  # By line, with 0 for the file. Empty means all.
    imports_another_engine: bool = False  # Those have caches and layers with the same names.

    def place(self, line: int) -> tuple[int, int | None]:
        """Turn a line of the joined cells into a line of its cell, and the cell."""
        if not self.cells:
            return line, None
        before, cell = self.cells[bisect.bisect_left(self.cells, (line,)) - 1]
        return line - before, cell


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def read_source(path: Path, data: bytes | None = None) -> SourceFile:
    """`data` stands in for what the file holds."""
    source = SourceFile(path)
    limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_CODE_BYTES
    try:
        if not path.is_file():
            raise ValueError("it is not a regular file")
        if path.stat().st_size > limit:
            raise ValueError(f"it is larger than the limit of {limit:,} bytes")
        (_add_notebook if is_notebook(path) else _add_module)(source, path.read_bytes() if data is None else data)
    except OSError as error:
        source.problems.append(str(error.strerror))
    except (ValueError, SyntaxError, RecursionError) as error:
        source.problems.append(str(error))
    return source


def _add_module(source: SourceFile, data: bytes) -> None:
    text = decode_leniently(data)
    if not has_utf16_mark(data):
        # A stray byte in a comment must not hide the rest of the file.
        with suppress(SyntaxError):
            text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], errors="replace")
    _add(source, split_lines(text), lambda line: f"line {line}")


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", text)


def _add_notebook(source: SourceFile, data: bytes) -> None:
    try:
        notebook = json.loads(decode_leniently(data))
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in notebook["cells"]]
        about = notebook.get("metadata", {})
        language = about.get("kernelspec", {}).get("language") or about.get("language_info", {}).get("name") or "python"
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("it is not a Jupyter notebook of format 4") from None
    if "python" not in str(language).lower():
        return
    if sum(len(text) for _, text in cells) > MAX_CODE_BYTES:
        raise ValueError(f"its cells are larger than the limit of {MAX_CODE_BYTES:,} bytes")
    for number, (kind, text) in enumerate(cells, 1):
        if kind == "code" and _is_python(text.lstrip()):
            source.cells.append((source.line_count, number))
            _add(source, cell_lines(text), f"cell {number}, line {{}}".format)


def cell_lines(text: str) -> list[str]:
    return _without_magics(split_lines(textwrap.dedent(text)))


def _is_python(cell: str) -> bool:
    return not cell.startswith("%%") or cell.startswith(_PYTHON_CELLS) or bool(_WRITES_PYTHON.match(cell))


def _without_magics(lines: list[str]) -> list[str]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        parse_lines(lines)
        return lines
    cleaned, is_continued = [], False
    for whole in lines:
        line = _TIMED.sub(r"\1", whole) if _TIMED.match(whole) else whole
        # A line of Python may start with `% value` or `!= value`, but a magic has no space there.
        magic = None if re.match(r"\s*% ", line) else _MAGIC.match(line) or _bare_magic(line)
        cleaned.append("" if is_continued else f"{magic[1]}pass" if magic else line)
        is_continued = (is_continued or bool(magic)) and line.endswith("\\")
    return cleaned


def _bare_magic(line: str) -> re.Match[str] | None:
    found = _BARE_MAGIC.match(line)
    # `run if ready else None` and `env += more` are Python.
    return None if re.match(r"\s*\w+ +(\S?\S?=|(if|in|is|and|or|for|not)\b)", line) else found


def parse_lines(lines: list[str]) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse("\n".join(lines))


def _add(source: SourceFile, lines: list[str], name_line: Callable[[int], str]) -> None:
    before = source.line_count
    source.line_count += len(lines)
    try:
        tree = parse_lines(lines)
    except SyntaxError as error:
        source.problems.append(f"{name_line(error.lineno or 1)}: {error.msg}")
        return
    except (RecursionError, MemoryError):
        source.problems.append("it nests too deeply for Python's parser")
        return
    source.body += (ast.increment_lineno(tree, before) if before else tree).body
    text = "\n".join(lines)
    for node in ast.walk(tree) if any(engine in text for engine in _OTHER_ENGINES) else ():
        match node:
            case ast.Import([ast.alias(name), *_]) | ast.ImportFrom(str(name), level=0):
                source.imports_another_engine |= name.startswith(_OTHER_ENGINES)
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline) if _IGNORE.search(text) else ():
            if token.type == tokenize.COMMENT and (found := _IGNORE.search(token.string)):
                names = set((found["names"] or "").replace(",", " ").lower().split())
                source.ignores[0 if found["file"] else before + token.start[0]] = names
