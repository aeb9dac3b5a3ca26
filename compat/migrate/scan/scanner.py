"""Scans files and folders, and joins what was found into one record for each line and cause."""

import gc
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...matrix.errors import InputError
from ...matrix.system.listing import user_files
from ..changes.advice import advice_for, advice_from
from ..changes.entries import change_of
from ..history.timeline import after_first, any_of
from .class_rules import check_classes
from .deprecations import NEWEST
from .edits import Edit
from .findings import Deprecation, Finding, PlannedEdit, Scan, Unresolved
from .porting.calls import note_use_of_a_cache
from .project import ScannedProject
from .scope import Breakage, File, Scope
from .sources import SourceFile, read_source
from .statements import walk, walk_deferred
from .stock import ALL, HISTORY
from .values import OwnModule, Value

SUFFIXES = (".py", ".ipynb")
MAX_IMPORT_DEPTH = 20

_ROUNDS = 3
# One edit serves all of the lines.
_FIXED_BY_CLASS = ("generation-mixin", "unsaved-buffers", "initialised-again", "reorder-cache")
# The releases of a known change were measured on Llama, and it came to other models in others.
_OF_ANOTHER_MODEL = re.compile(
    r"^(?!Llama)\w+(Attention2?|RotaryEmbedding|DecoderLayer|Model)\.|\.modeling_(?!llama\b)\w+\.apply"
)
_LINK_NOT_FOLLOWED = "this link was not followed: it leads back up, or to no code; name it to scan it"


def scan_paths(
    paths: Sequence[Path], targets: int | None, keep: int = 0, contents: Mapping[Path, bytes] | None = None
) -> Scan:
    """With no `targets`, report each line that fails on a release after one on which it works.

    With a release to `keep`, what can be rewritten is among the edits. `contents` stand in for what those files hold.
    """
    scan = Scan(ALL if targets is None else targets)
    by_target: dict[str, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise InputError(f"{path}: there is no such file or folder")
        inside = user_files(
            path,
            lambda error: scan.unread.append((Path(error.filename), str(error.strerror))),
            lambda link: scan.unresolved.append(Unresolved(link, 1, None, _LINK_NOT_FOLLOWED)),
        )
        for file in (found for found in inside if found.suffix.lower() in SUFFIXES) if path.is_dir() else [path]:
            # Of several ways to one file, the one without a link is shown.
            target = os.path.realpath(file)
            if target not in by_target or target == os.path.abspath(file):  # noqa: PTH100
                by_target[target] = file
    shown = {Path(os.path.abspath(file)): file for file in by_target.values()}  # noqa: PTH100
    if not shown and not scan.unread:
        raise InputError(f"there is no Python file or notebook in {', '.join(map(str, paths))}")
    was_collecting = gc.isenabled()
    gc.disable()  # Syntax trees are millions of objects, which the collector would visit again and again.
    try:
        reader = _Reader({path: (contents or {}).get(name) for path, name in shown.items()}, keep)
        reader.read_all()
    finally:
        if was_collecting:
            gc.enable()
    for path, name in shown.items():
        _gather(scan, reader.files[path], name, only_regressions=targets is None)
    scan.files = len(shown)
    return scan


class _Reader:
    def __init__(self, contents: dict[Path, bytes | None], keep: int) -> None:
        self.files: dict[Path, File] = {}
        self._contents, self._paths = contents, list(contents)
        self._project = ScannedProject(contents, self._export, keep)
        self._unfinished: list[Scope] = []
        self._asking: list[tuple[Path, str]] = []

    def read_all(self) -> None:
        pending = self._paths
        for round_number in range(_ROUNDS):
            for path in pending:
                if round_number or path not in self.files:
                    self._read_top_level(path)
                while self._unfinished:
                    self._finish(self._unfinished.pop())
            pending = [path for path in self._paths if path in self._project.outdated]

    def _read_top_level(self, path: Path) -> None:
        self._project.outdated.discard(path)
        self.files[path] = file = File(read_source(path, self._contents[path]), self._project)
        scope = Scope(file, ALL, file.names)
        self._unfinished.append(scope)
        try:
            if scope.keep:
                note_use_of_a_cache(scope)
            walk(scope, file.source.body)
            check_classes(scope)
        except RecursionError:
            file.source.problems.append("it nests too deeply to be scanned")
        file.reach = scope.reach or ALL

    def _finish(self, scope: Scope) -> None:
        file = scope.file
        while file.deferred:
            try:
                walk_deferred(scope)
            except RecursionError:
                file.source.problems.append("a function nests too deeply to be scanned")
        file.forget_code()
        scope.statement = None

    def _export(self, module: Path, name: str) -> Value:
        project = self._project
        path = module if module in project.files else module / "__init__.py"
        found = None
        if path in project.files and (path, name) not in self._asking and len(self._asking) < MAX_IMPORT_DEPTH:
            self._asking.append((path, name))
            try:
                if path not in self.files:
                    self._read_top_level(path)
                found = Scope(self.files[path], ALL, {}).resolved(self.files[path].export(name))
            finally:
                self._asking.pop()
        inner = project.inside(module, name) if found is None else None
        return OwnModule(inner) if inner else found


def _gather(scan: Scan, file: File, path: Path, *, only_regressions: bool) -> None:
    source = file.source
    scan.unread += [(path, problem) for problem in dict.fromkeys(source.problems)]
    groups: dict[tuple[int, str], list[Breakage]] = defaultdict(list)
    for found in sorted(file.breaks, key=lambda found: found.line):
        if not file.project.knows(found.unless):
            reach = file.project.reach_of(found.places)
            reached = replace(found, crashes=found.crashes & reach, silent=found.silent & reach)
            if found.change and found.change.name in _FIXED_BY_CLASS:
                is_apart = not found.in_class or _is_ignored(source, found.span, found.change.name, found.symbol)
                groups[found.line if is_apart else found.in_class, found.change.name].append(reached)
            else:
                groups[found.line, _cause(found.symbol)].append(reached)
    for breaks in sorted(groups.values(), key=lambda breaks: (_lines(breaks)[0], _cause(breaks[0].symbol))):
        line, *others = _lines(breaks)
        failing = any_of(found.crashes | found.silent for found in breaks)
        works = any_of(found.judged for found in breaks) & ~failing
        if not failing & (after_first(works) or ALL if only_regressions else scan.targets):
            continue
        finding = _joined(breaks, works, scan.targets, path, *source.place(line))
        finding = replace(finding, other_lines=tuple(source.place(other)[0] for other in others))
        if _is_ignored(source, breaks[0].span, finding.advice.change, finding.symbol):
            scan.ignored += 1
        else:
            scan.findings.append(finding)
    _gather_edits(scan, file, path)
    for symbol, lines in file.deprecated.items() if scan.targets & NEWEST else ():
        listed = sorted(line for line in lines if not _is_ignored(source, range(line, line + 1), "deprecated", symbol))
        if listed and (plan := HISTORY.deprecation(symbol)):
            others_here = tuple(source.place(other)[0] for other in listed[1:])
            scan.deprecations.append(Deprecation(path, *source.place(listed[0]), others_here, symbol, *plan))
    judged = {found.line for found in file.breaks if found.symbol in ("Cache.__getitem__", "Cache.__iter__")}
    for (line, reason), function in sorted(file.unresolved.items()):
        if not {0, line} & source.ignores.keys() and line not in judged:
            scan.unresolved.append(Unresolved(path, *source.place(line), reason, function))


def _gather_edits(scan: Scan, file: File, path: Path) -> None:
    """An ignore comment for one finding also holds back the edit that it shares with others."""
    planned: dict[Edit, PlannedEdit] = {}
    ignored = set()
    for found in file.fixable:
        assert isinstance(found.edit, Edit)
        change = found.change or change_of(found.symbol)
        if _is_ignored(file.source, found.span, change.name if change else "", found.symbol):
            ignored.add(found.edit)
        elif file.project.reach_of(found.places) & file.project.keep:
            planned[found.edit] = PlannedEdit(path, *file.source.place(found.line), found.function, found.edit)
    scan.edits += [found for edit, found in planned.items() if edit not in ignored]
    scan.ignored += len(ignored)


def _is_ignored(source: SourceFile, span: range, change: str, symbol: str) -> bool:
    labels = {change, symbol.lower(), symbol.lower().rpartition(".")[2]}
    return any(not names or names & labels for at in (0, *span) if (names := source.ignores.get(at)) is not None)


def _lines(breaks: list[Breakage]) -> list[int]:
    return sorted({found.line for found in breaks})


def _cause(symbol: str) -> str:
    """One call may fail over another parameter on each release. Only those with a change of their own stand apart."""
    return re.sub(
        r"^\w*Cache\.",
        "Cache.",
        re.sub(r"\((?!past_key_value|cache\)|cache_position|position_emb).+\)", "(...)", symbol),
    )


def _joined(breaks: list[Breakage], works: int, targets: int, path: Path, line: int, cell: int | None) -> Finding:
    crashes, silent = any_of(found.crashes for found in breaks), any_of(found.silent for found in breaks)
    failing = crashes | silent
    newest = max(breaks, key=lambda found: ((found.crashes | found.silent) & targets, bool(found.change)))
    advice = advice_from(newest.change) if newest.change else advice_for(newest.symbol, HISTORY, failing & targets)
    rewrite = newest.edit.kind if isinstance(newest.edit, Edit) else newest.edit
    if rewrite and rewrite.advice:
        advice = replace(advice, fix=rewrite.advice)
    elif _OF_ANOTHER_MODEL.search(newest.symbol) and (newest.change or change_of(newest.symbol)):
        advice = replace(advice, fix=advice.fix.replace(" That works on ", " For Llama, that works on "))
    return Finding(
        path,
        line,
        cell,
        newest.column,
        newest.symbol,
        works,
        crashes,
        silent & ~crashes,
        advice,
        newest.assumption,
        rewrite=rewrite,
        function=newest.function,
    )
