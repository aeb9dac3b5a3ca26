"""Applies edits to the text of one module or one cell, and leaves every other character as it is."""

import ast
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..scan.edits import PORT, Decoration, Edit, Position, Reimport, Splices, end_of, start_of

Parser = Callable[[str], ast.Module | None]

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_ENDS_THE_LINE = re.compile(r"[ \t]*(#[^\r\n]*)?(?=[\r\n]|$)")
_COMMENT = re.compile(r"#[^\r\n]*")
_COMMA_AFTER = re.compile(r"((?:\s|\\|#[^\r\n]*)*),[ \t]*")


class _Change(NamedTuple):
    start: int
    rank: tuple[int, ...]
    end: int
    text: str


class Unit:
    """Code as its author wrote it, beside the `scanned` lines, which lack a notebook's magics and its margin."""

    def __init__(self, text: str, scanned: Sequence[str], first_line: int = 1) -> None:
        self.text, self._scanned, self._first = text, scanned, first_line
        self._lines = [*_LINE.findall(text), ""]
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._newline = next(iter(re.findall(r"\r\n|\r|\n", self._lines[0])), "\n")

    def rewritten(self, edits: Sequence[Edit], parse: Parser) -> tuple[str, list[Edit]]:
        """Give the new text, which parses, and the edits that it has."""
        sound = [edit for edit in edits if not isinstance(edit, Splices) or self._is_in_place(edit)]
        tree = parse(self.text)
        return (self.text, []) if tree is None else self._as_many_as_parse([], sound, tree, parse)

    def _as_many_as_parse(
        self, kept: list[Edit], tried: list[Edit], tree: ast.Module, parse: Parser
    ) -> tuple[str, list[Edit]]:
        text = self._with([*kept, *tried], tree)
        if text is not None and parse(text) is not None:
            return text, [*kept, *tried]
        if len(tried) <= 1:
            return self._with(kept, tree) or self.text, kept
        half = len(tried) // 2
        return self._as_many_as_parse(
            self._as_many_as_parse(kept, tried[:half], tree, parse)[1], tried[half:], tree, parse
        )

    def _offset(self, position: Position, first: int | None = None) -> int:
        index = position[0] - (self._first if first is None else first)
        scanned, written = self._scanned[index], self._lines[index].rstrip("\r\n")
        return self._starts[index] + len(written) - len(scanned.encode()[position[1] :].decode(errors="replace"))

    def _is_in_place(self, edit: Splices) -> bool:
        written = self.text[self._offset(start_of(edit.around)) : self._offset(end_of(edit.around))]
        replaced = (self.text[self._offset(splice.start) : self._offset(splice.end)] for splice in edit.splices)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                is_the_same = ast.unparse(ast.parse(f"({written})", mode="eval")) == ast.unparse(edit.around)
        except (SyntaxError, ValueError, RecursionError):
            return False
        return is_the_same and not any(set(text) & set("#()") for text in replaced)

    def _with(self, edits: Sequence[Edit], tree: ast.Module) -> str | None:
        """Give None if two of the edits replace the same text."""
        changes: list[_Change] = []
        by_statement: dict[Position, list[Reimport]] = defaultdict(list)
        modules: set[str] = set()
        for edit in edits:
            if isinstance(edit, Reimport):
                by_statement[edit.start].append(edit)
            elif isinstance(edit, Decoration):
                start = self._offset(edit.start)
                changes.append(_Change(start, (1,), start, edit.text + self._newline + self._margin(start)))
            else:
                modules.update(edit.imports)
                changes += [_Change(self._offset(s.start), s.rank, self._offset(s.end), s.text) for s in edit.splices]
        for together in by_statement.values():
            changes += self._reimported(together)
        modules |= {"kvcompat"} if any(PORT in change.text for change in changes) else set()
        if changes:
            changes += self._imports(sorted(modules), tree, min(changes).start)
        parts, done = [], 0
        for change in sorted(changes):
            if change.start < done:
                return None
            parts += [self.text[done : change.start], change.text]
            done = change.end
        return "".join(parts) + self.text[done:]

    def _before(self, offset: int) -> str:
        return self.text[max(self.text.rfind("\n", 0, offset), self.text.rfind("\r", 0, offset)) + 1 : offset]

    def _margin(self, offset: int) -> str:
        before = self._before(offset)
        return before[: len(before) - len(before.lstrip(" \t"))]

    def _reimported(self, edits: list[Reimport]) -> Iterator[_Change]:
        statement, gone = edits[0].statement, {edit.name for edit in edits}
        added = list(dict.fromkeys(line for edit in edits for line in edit.statements))
        start, end = self._offset(start_of(statement)), self._offset(end_of(statement))
        rest = _ENDS_THE_LINE.match(self.text, end) if not self._before(start).strip() else None
        joint = self._newline + self._margin(start) if rest else "; "
        staying = [alias for alias in statement.names if (alias.asname or alias.name) not in gone]
        if not staying:
            comments = "".join(
                f"{found}{self._newline}{self._margin(start)}" for found in _COMMENT.findall(self.text, start, end)
            )
            yield _Change(start, (2,), end, comments + joint.join(added or ["pass"]))
            return
        yield from self._without_names(statement, staying)
        after = rest.end() if rest else end
        yield _Change(after, (0, 0), after, "".join(joint + line for line in added))

    def _without_names(self, statement: ast.ImportFrom, staying: list[ast.alias]) -> Iterator[_Change]:
        last = self._offset(end_of(statement))
        for alias in (alias for alias in statement.names if alias not in staying):
            start, end = self._offset(start_of(alias)), self._offset(end_of(alias))
            comma = _COMMA_AFTER.match(self.text, end, last)
            end, kept = (comma.end(), comma[1]) if comma else (end, "")
            if (
                not self._before(start).strip()
                and not kept
                and (blank := re.match(r"\r\n|\r|\n", self.text[end : end + 2]))
            ):
                start, end = start - len(self._before(start)), end + blank.end()  # The name had a line of its own.
            yield _Change(start, (2,), end, kept)
        # Without brackets, a comma may not end the list.
        if statement.names[-1] not in staying and self.text[last - 1] != ")":
            end = self._offset(end_of(staying[-1]))
            if comma := re.compile(r"[\s\\]*,[\s\\]*").match(self.text, end):
                yield _Change(end, (2,), comma.end(), "")

    def _imports(self, modules: list[str], tree: ast.Module, first_use: int) -> Iterator[_Change]:
        """Put them after the last import at the top level that comes before any edit, or else before the code."""
        earlier = [node for node in tree.body if self._offset(end_of(node), 1) < first_use]
        imports = [node for node in earlier if isinstance(node, (ast.Import, ast.ImportFrom))]
        plain = (
            alias.name for node in imports if isinstance(node, ast.Import) for alias in node.names if not alias.asname
        )
        present = {name.partition(".")[0] for name in plain}
        lines = [f"import {module}" for module in modules if module not in present]
        if not lines:
            return
        if imports and (rest := _ENDS_THE_LINE.match(self.text, self._offset(end_of(imports[-1]), 1))):
            margin = self._margin(self._offset(start_of(imports[-1]), 1))
            # It comes before the statements that an edit of this same import adds.
            yield _Change(rest.end(), (-1,), rest.end(), "".join(self._newline + margin + line for line in lines))
            return
        first = next(node for node in tree.body if not _must_come_first(node, tree))
        line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
        start, margin = self._starts[line - 1], self._margin(self._offset(start_of(first), 1))
        yield _Change(start, (-1,), start, "".join(margin + text + self._newline for text in lines))


def _must_come_first(node: ast.stmt, tree: ast.Module) -> bool:
    is_docstring = node is tree.body[0] and ast.get_docstring(tree) is not None
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
